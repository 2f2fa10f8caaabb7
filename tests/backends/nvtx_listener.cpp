// Loaded by NVTX in place of Nsight's library. It writes each range to standard output.
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstring>

namespace {

struct Attributes {
  std::uint16_t version, size;
  std::uint32_t category, color_type, color, payload_type, reserved;
  std::uint64_t payload;
  std::int32_t message_type;
  const char* message;  // its text, or what `remember` gave for it
};

struct Callbacks {
  std::size_t size;
  int (*table_of)(int module, void**** table, unsigned* count);
};

enum { callbacks_table = 1, domain_module = 5 };
enum { push_range = 4, pop_range = 5, register_string = 10 };

int say(const char* verb, const char* name) {
  std::printf("%s %s\n", verb, name);
  return std::fflush(stdout);
}

int push(void*, const Attributes* range) { return say("push", range->message); }
int pop(void*) { return say("pop", ""); }
char* remember(void*, const char* text) { return strdup(text); }

}  // namespace

extern "C" int InitializeInjectionNvtx2(const Callbacks* (*exported)(std::uint32_t)) {
  void*** slots;
  unsigned count;
  if (!exported(callbacks_table)->table_of(domain_module, &slots, &count)) return 0;
  *slots[push_range] = reinterpret_cast<void*>(push);
  *slots[pop_range] = reinterpret_cast<void*>(pop);
  *slots[register_string] = reinterpret_cast<void*>(remember);
  return 1;
}
