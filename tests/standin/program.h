// Kernels as the interpreter runs them: arrays of decoded instructions.
#pragma once

#include <map>
#include <string_view>

#include "memory.h"
#include "visibility.h"

namespace standin {

struct Instruction;
struct Thread;
struct Function;

// Runs an instruction, and perhaps those after it. Returns where to go on, or null to stop.
using Handler = const Instruction* (*)(const Instruction*, Word* registers, Thread&);

// The first registers of every frame.
enum : std::uint32_t { kZero, kFrame, kSink, kFirstRegister };

// Stands for `registers[reg] + offset`: a register, a constant or an address, with no branch.
// Bits of a register above its type's width are unspecified.
struct Operand {
  std::uint32_t reg = kZero;
  Word offset = 0;
};

struct Instruction {
  Handler run = nullptr;
  Operand operands[7];
  int mode = 0;
  int line = 0;
  int jump = 0;  // relative to this instruction
  const Function* callee = nullptr;
  // The allocation that it last touched, checked once for each time slice of a launch.
  mutable struct {
    Word slice = 0, address = 0, size = 0;
    char* bytes = nullptr;
    WriteLog* log = nullptr;  // null for memory that the host shares, which has no stale values
  } recent;
};

// Generic addresses. Local and parameter addresses are generic from the start.
constexpr Word kSharedWindow = Word{0x7f000001} << 32;
constexpr Word kLocalWindow = Word{0x7f000002} << 32;
constexpr Word kParameterWindow = Word{0x7f000003} << 32;
constexpr bool in_window(Word address, Word window) { return address >> 32 == window >> 32; }

// Each shared variable has a slot of addresses to itself, so that an overrun hits nothing.
constexpr int kSharedSlotBits = 20;
constexpr Word kDynamicSlot = 1;

constexpr Word kSharedLimit = 48 << 10;

struct Extent {
  Word offset = 0, size = 0;
};

struct Function {
  std::vector<Instruction> code;
  std::uint32_t register_count = kFirstRegister;
  Word frame_size = 0;
  std::vector<Extent> parameters, results;
};

struct Kernel {
  std::string name;
  Context* context = nullptr;
  Function entry;
  std::map<std::string, Function> callees;
  std::vector<Extent> shared_slots{kDynamicSlot + 1};
  Word shared_size = 0;
  mutable Word shared_limit = kSharedLimit;
  Word parameter_size = 0;
  Word max_threads = 1024;
};

struct Module {
  Module() = default;
  Module(const Module&) = delete;
  ~Module() {
    for (Allocation* variable : variables) release(*variable);
  }

  Context* context = nullptr;
  std::map<std::string, Kernel> kernels;
  std::vector<Allocation*> variables;
};

// The PTX in a cubin, if that cubin runs on `architecture`.
std::string_view ptx_of_cubin(const void* image, int architecture);

std::shared_ptr<Module> load_module(Context& context, std::string_view ptx);

}  // namespace standin
