// Loads, stores and atomics. One thread runs at a time, so each is atomic as it stands.
#include <algorithm>

#include "decode.h"

namespace standin {
namespace {

enum class Space { Global, Shared, Generic };

// Bits of an instruction's mode, above the number of elements.
constexpr int kCountMask = 7, kStrong = 8, kReleases = 16, kAcquires = 128;

constexpr int kPollCost = 32;

[[gnu::noinline]] void find_global(const Instruction* in, Thread& thread, Word address, Word size,
                                   bool writes) {
  try {
    Allocation& allocation = use(address, size, thread.block->grid->task);
    require(!writes || allocation.kind != Kind::Constant, ILLEGAL_ADDRESS,
            "write to constant memory");
    const bool is_hosts = allocation.kind == Kind::Pinned || allocation.kind == Kind::Managed;
    WriteLog* log = is_hosts ? nullptr : &thread.block->grid->visibility.log_of(allocation.address);
    in->recent = {thread.slice, allocation.address, allocation.size, allocation.bytes(), log};
  } catch (const Failure& failure) {
    thread.fail(in, failure.status, failure.cause);
  }
}

[[noreturn, gnu::noinline]] void reject(const Instruction* in, Thread& thread, Status status,
                                        Word address, const char* cause) {
  thread.fail(in, status, "access at " + hex(address) + cause);
}

// The memory to write, or what a load sees of it.
inline char* global_bytes(const Instruction* in, Block& block, Word offset, Word size,
                          bool writes) {
  Grid& grid = *block.grid;
  char* bytes = in->recent.bytes + offset;
  WriteLog* log = in->recent.log;
  grid.progress += writes || !log;
  if (!log) return bytes;
  if (writes) grid.visibility.note_write(block.observer, *log, offset, bytes, size);
  if (writes || log->empty()) return bytes;
  return grid.visibility.read(block.observer, *log, offset, bytes, size, in->mode & kStrong);
}

template <Space space>
[[gnu::always_inline]] inline char* locate(const Instruction* in, Thread& thread, Word address,
                                           Word size, bool reads, bool writes) {
  if (address & (size - 1)) reject(in, thread, MISALIGNED_ADDRESS, address, " is misaligned");
  if (space == Space::Shared || (space == Space::Generic && in_window(address, kSharedWindow))) {
    return shared_bytes(in, thread, address, size, reads, writes, in->mode & kStrong);
  }
  if (space == Space::Generic && in_window(address, kLocalWindow)) {
    const Word offset = address - kLocalWindow;
    if (offset + size > thread.local_size)
      reject(in, thread, ILLEGAL_ADDRESS, address, " is outside local memory");
    return thread.stack->local.data() + offset;
  }
  if (space == Space::Generic && in_window(address, kParameterWindow)) {
    std::vector<char>& parameters = thread.block->grid->parameters;
    const Word offset = address - kParameterWindow;
    if (writes || offset + size > parameters.size()) {
      reject(in, thread, ILLEGAL_ADDRESS, address, " writes or overruns the kernel's parameters");
    }
    return parameters.data() + offset;
  }
  const Word offset = address - in->recent.address;
  if (in->recent.slice != thread.slice || offset >= in->recent.size ||
      offset + size > in->recent.size) {
    find_global(in, thread, address, size, writes);
  }
  return global_bytes(in, *thread.block, address - in->recent.address, size, writes);
}

void note_release(const Instruction* in, Thread& thread) {
  if (in->mode & kReleases) thread.fence(true);
}

void note_acquire(const Instruction* in, Thread& thread) {
  if (in->mode & kAcquires) thread.block->grid->visibility.fence(thread.block->observer);
}

template <Space space, class T, bool vector>
STANDIN_HANDLER(load) {
  const int count = vector ? in->mode & kCountMask : 1;
  const char* bytes = locate<space>(in, thread, get(in, r, count), count * sizeof(T), true, false);
  for (int index = 0; index < count; ++index) {
    T value;
    std::memcpy(&value, bytes + index * sizeof(T), sizeof(T));
    put(in, r, index, value);
  }
  // A thread that polls should soon make way for the one that it waits for.
  if (in->mode & kStrong) {
    thread.fuel -= kPollCost;
    note_acquire(in, thread);
  }
  return proceed(in, r, thread);
}

template <Space space, class T>
STANDIN_HANDLER(store) {
  if (space == Space::Global && should_preempt(thread)) return thread.yield(in);
  note_release(in, thread);
  const int count = in->mode & kCountMask;
  char* bytes = locate<space>(in, thread, get(in, r, 0), count * sizeof(T), false, true);
  for (int index = 0; index < count; ++index) {
    const T value = get<T>(in, r, index + 1);
    std::memcpy(bytes + index * sizeof(T), &value, sizeof(T));
  }
  return proceed(in, r, thread);
}

// In the order of the names in `decode_atomic`.
enum Update { And, Or, Xor, Exchange, CompareAndSwap, Add, Increment, Decrement, Min, Max };
constexpr int kUpdateShift = 8, kInShared = 32, kInGlobal = 64;

char* locate_atomic(const Instruction* in, Thread& thread, Word address, Word size) {
  note_release(in, thread);
  thread.fuel -= kPollCost;
  if (in->mode & kInShared) return locate<Space::Shared>(in, thread, address, size, true, true);
  if ((in->mode & kInGlobal) || in_window(address, kLocalWindow)) {
    return locate<Space::Global>(in, thread, address, size, true, true);
  }
  return locate<Space::Generic>(in, thread, address, size, true, true);
}

STANDIN_HANDLER(after_atomic) {
  note_acquire(in, thread);
  if (!(in->mode & kInShared) && should_straggle(*thread.block)) return thread.yield(in + 1);
  return proceed(in, r, thread);
}

template <class T>
T updated(int update, T old, T value, T replacement) {
  switch (update) {
    case And:
      return old & value;
    case Or:
      return old | value;
    case Xor:
      return old ^ value;
    case Exchange:
      return value;
    case CompareAndSwap:
      return old == value ? replacement : old;
    case Add:
      return Word(old) + Word(value);
    case Increment:
      return old >= value ? 0 : Word(old) + 1;
    case Decrement:
      return old == 0 || old > value ? value : Word(old) - 1;
    case Min:
      return std::min(old, value);
    default:
      return std::max(old, value);
  }
}

template <class T>
STANDIN_HANDLER(atomic) {
  if (should_preempt(thread)) return thread.yield(in);
  const Word address = get(in, r, 1);
  char* bytes = locate_atomic(in, thread, address, sizeof(T));
  T old, result;
  std::memcpy(&old, bytes, sizeof old);
  const T value = get<T>(in, r, 2);
  if constexpr (std::is_integral_v<T>) {
    result = updated(in->mode >> kUpdateShift, old, value, get<T>(in, r, 3));
  } else {
    // In global memory, the hardware's single-precision adder flushes subnormals.
    const bool shared = (in->mode & kInShared) || in_window(address, kSharedWindow);
    result = sizeof(T) == 4 && !shared ? flush(flush(old) + flush(value)) : old + value;
  }
  std::memcpy(bytes, &result, sizeof result);
  put(in, r, 0, old);
  return after_atomic(in, r, thread);
}

STANDIN_HANDLER(atomic_128) {
  if (should_preempt(thread)) return thread.yield(in);
  char* bytes = locate_atomic(in, thread, get(in, r, 2), 16);
  Word old[2];
  std::memcpy(old, bytes, sizeof old);
  const Word value[] = {get(in, r, 3), get(in, r, 4)},
             replacement[] = {get(in, r, 5), get(in, r, 6)};
  if (in->mode >> kUpdateShift == Exchange) {
    std::memcpy(bytes, value, sizeof value);
  } else if (old[0] == value[0] && old[1] == value[1]) {
    std::memcpy(bytes, replacement, sizeof replacement);
  }
  put(in, r, 0, old[0]);
  put(in, r, 1, old[1]);
  return after_atomic(in, r, thread);
}

Space take_space(Statement& s) {
  if (s.choose({"global", "const"}) >= 0) return Space::Global;
  if (s.choose({"shared", "shared::cta"}) >= 0) return Space::Shared;
  s.choose({"local", "param", "param::entry", "param::func"});
  return Space::Generic;
}

void take_ordering(Statement& s) {
  if (s.take("release")) s.mode |= kStrong | kReleases;
  if (s.take("acquire")) s.mode |= kStrong | kAcquires;
  if (s.take("acq_rel")) s.mode |= kStrong | kReleases | kAcquires;
  if (s.choose({"volatile", "relaxed"}) >= 0) s.mode |= kStrong;
  s.choose({"cta", "cluster", "gpu", "sys"});
  s.choose({"weak", "mmio", "nc"});
  s.choose({"ca", "cg", "cs", "lu", "cv", "wb", "wt"});
  const auto is_hint = [](std::string_view m) {
    return m.substr(0, 4) == "L1::" || m.substr(0, 4) == "L2::";
  };
  s.modifiers.erase(std::remove_if(s.modifiers.begin(), s.modifiers.end(), is_hint),
                    s.modifiers.end());
}

template <Space space>
Handler decode_transfer(Statement& s) {
  const bool loads = s.opcode != "st";
  const int count = s.widths.at(loads ? 0 : 1);
  if (count > 4) return nullptr;
  s.choose({"v2", "v4"});
  s.mode |= count;
  const Type type{s.type().kind == 's' ? 's' : 'u', std::min(s.type().bits, 64)};
  return with_any_integer(type, [&](auto zero) -> Handler {
    using T = decltype(zero);
    if (!loads) return store<space, std::make_unsigned_t<T>>;
    return count == 1 ? load<space, T, false> : load<space, T, true>;
  });
}

Handler decode_atomic(Statement& s, Space space) {
  const int update =
      s.choose({"and", "or", "xor", "exch", "cas", "add", "inc", "dec", "min", "max"});
  if (update < 0 || (s.type().kind == 'f' && update != Add)) return nullptr;
  s.mode |= kStrong | update << kUpdateShift;
  s.mode |= space == Space::Shared ? kInShared : space == Space::Global ? kInGlobal : 0;
  if (s.opcode == "red") s.operands.insert(s.operands.begin(), {kSink, 0});
  if (s.type().bits == 128) return atomic_128;
  return with_number(s.type(), [](auto zero) -> Handler { return atomic<decltype(zero)>; });
}

Handler decode_space_query(Statement& s) {
  const bool to_space = s.take("to");
  const int space = s.choose({"shared", "shared::cta", "local", "param", "global", "const"});
  if (s.opcode == "cvta") {
    s.append(space >= 2 ? 0 : to_space ? -kSharedWindow : kSharedWindow);
    if (space < 2 && !to_space)
      return pure([](std::uint32_t offset, Word base) { return base + offset; });
    return pure([](Word address, Word shift) { return address + shift; });
  }
  if (space == 4) return pure([](Word address) { return address < kSharedWindow; });
  if (space == 5) {
    return pure([](Word address) {
      const Allocation* allocation = find_allocation(address);
      return allocation && allocation->kind == Kind::Constant;
    });
  }
  s.append(space < 2 ? kSharedWindow : space == 2 ? kLocalWindow : kParameterWindow);
  return pure([](Word address, Word window) { return in_window(address, window); });
}

}  // namespace

void read_generic(const Instruction* in, Thread& thread, Word address, void* value, Word size) {
  std::memcpy(value, locate<Space::Generic>(in, thread, address, size, true, false), size);
}

Handler decode_access(Statement& s) {
  if (s.opcode == "cvta" || s.opcode == "isspacep") return decode_space_query(s);
  const bool is_atomic = s.opcode == "atom" || s.opcode == "red";
  if (!is_atomic && s.opcode != "ld" && s.opcode != "ldu" && s.opcode != "st") return nullptr;
  const Space space = take_space(s);
  take_ordering(s);
  if (is_atomic) return decode_atomic(s, space);
  if (space == Space::Global) return decode_transfer<Space::Global>(s);
  if (space == Space::Shared) return decode_transfer<Space::Shared>(s);
  return decode_transfer<Space::Generic>(s);
}

}  // namespace standin
