// The scheduler. Only a few blocks are resident at a time, and they start out of order, so a block
// cannot count on any other having started. Resident blocks, and the threads of each, take turns in
// a fixed scrambled order.
#include "grid.h"

#include <algorithm>
#include <cfenv>
#include <numeric>

namespace standin {
namespace {

constexpr int kTurnOrder[] = {5, 2, 7, 0, 3, 6, 1, 4};
constexpr Word kResident = kMultiprocessors * kBlocksPerMultiprocessor;
static_assert(std::size(kTurnOrder) == kResident);

constexpr int kFuel = 64;
constexpr int kPatience = 8;  // turns for which `activemask` waits for stragglers
constexpr Word kStackLimit = 512 << 10;
constexpr Word kStartWindow = 64;   // blocks, which start from the last to the first
constexpr Word kIdleRounds = 256;   // with no progress, before a livelock is suspected
constexpr Word kLongestCycle = 12;  // in rounds, of a livelock that is found

Word slices = 0;
auto& spare_stacks = *new std::vector<Stack*>;
auto& spare_blocks = *new std::vector<std::unique_ptr<Block>>;

std::string spell(Dimensions at) {
  return "(" + std::to_string(at[0]) + "," + std::to_string(at[1]) + "," + std::to_string(at[2]) +
         ")";
}

std::vector<std::uint16_t> scrambled(size_t count) {
  std::vector<std::uint16_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::uint32_t seed = 1;
  for (size_t left = count; left > 1; --left) {
    seed = seed * 1664525 + 1013904223;
    std::swap(order[left - 1], order[Word{seed} * left >> 32]);
  }
  return order;
}

Word block_to_start(Word started, Word blocks) {
  const Word first = started / kStartWindow * kStartWindow;
  return std::min(first + kStartWindow, blocks) - 1 - (started - first);
}

// Shields kernels from the caller's rounding mode, and the caller from their exception flags.
class DefaultFloatingPoint {
 public:
  DefaultFloatingPoint() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~DefaultFloatingPoint() { std::fesetenv(&saved_); }

 private:
  std::fenv_t saved_;
};

[[noreturn]] void report_deadlock(const Block& block) {
  for (const Thread& thread : block.threads) {
    if (thread.state != State::AtWarpOperation) continue;
    thread.fail(thread.pc, LAUNCH_FAILED,
                "some lanes named in the mask " + hex(thread.mask) + " miss this warp operation");
  }
  const Thread& waiter = *std::find_if(block.threads.begin(), block.threads.end(),
                                       [](const Thread& t) { return t.state == State::AtBarrier; });
  waiter.fail(
      waiter.pc, LAUNCH_FAILED,
      std::to_string(block.threads.size() - block.at_barrier) + " threads miss this barrier");
}

}  // namespace

const Instruction* Thread::yield(const Instruction* at) {
  block->ready.push_back(index);
  return stop(at, State::Ready);
}

void Thread::fence(bool is_for_all_blocks) {
  fenced = ++block->clock;
  if (is_for_all_blocks) block->grid->visibility.fence(block->observer);
}

void Thread::enter(const Function& function, size_t register_base) {
  const Word frame = local_size;
  local_size += function.frame_size;
  const size_t register_end = register_base + function.register_count;
  if (local_size > kStackLimit || stack->frames.size() > 1024)
    fail(pc, ILLEGAL_ADDRESS, "stack overflow");
  if (stack->registers.size() < register_end) stack->registers.resize(register_end, kGarbageWord);
  if (stack->local.size() < local_size) stack->local.resize(local_size);
  std::fill_n(stack->local.begin() + frame, function.frame_size, kGarbageByte);
  registers = stack->registers.data() + register_base;
  registers[kZero] = 0;
  registers[kFrame] = kLocalWindow + frame;
  pc = function.code.data();
}

void Thread::fail(const Instruction* at, Status status, const std::string& cause) const {
  const Grid& grid = *block->grid;
  throw Failure{status, "kernel " + grid.kernel.name + ", PTX line " + std::to_string(at->line) +
                            ", block " + spell(block->position) + ", thread " +
                            spell(unflatten(index, grid.block_size)) + ": " + cause};
}

Grid::Grid(const Kernel& kernel, Dimensions grid_size, Dimensions block_size, Word dynamic_shared,
           std::vector<char> parameters)
    : kernel(kernel),
      grid_size(grid_size),
      block_size(block_size),
      parameters(std::move(parameters)),
      shared_slots(kernel.shared_slots),
      unfinished_(volume(grid_size)) {
  shared_slots[kDynamicSlot] = {kernel.shared_size, dynamic_shared};
}

Grid::~Grid() {
  for (auto& block : resident_) {
    for (Thread& thread : block->threads) {
      if (thread.stack) spare_stacks.push_back(thread.stack);
    }
    block->threads.clear();
    spare_blocks.push_back(std::move(block));
  }
}

void Grid::start(Block& block) {
  const size_t count = thread_order.size();
  Thread fresh;
  fresh.block = &block;
  fresh.pc = kernel.entry.code.data();
  block.threads.assign(count, fresh);
  for (size_t index = 0; index < count; ++index) block.threads[index].index = index;
  if (block.warps.size() * 32 < count) block.warps.resize((count + 31) / 32);
  for (Warp& warp : block.warps) warp.waiting = 0;
  block.grid = this;
  block.position = unflatten(block_to_start(next_block_++, volume(grid_size)), grid_size);
  block.observer = visibility.start_block();
  block.delay = 0;
  block.ready = thread_order;
  block.live = count;
  block.at_barrier = 0;
  std::fill_n(block.at_named_barrier, 16, 0);
  block.converging = 0;
  block.shared.assign(kernel.shared_size + shared_slots[kDynamicSlot].size, kGarbageByte);
  if (block.history.size() < block.shared.size()) block.history.resize(block.shared.size());
  block.start_time = block.barrier_time = ++block.clock;
}

void Grid::run_thread(Thread& thread) {
  if (!thread.stack) {
    if (spare_stacks.empty()) spare_stacks.push_back(new Stack);
    thread.stack = spare_stacks.back();
    spare_stacks.pop_back();
    thread.stack->frames.clear();
    thread.enter(kernel.entry, 0);
  }
  thread.slice = slice_;
  thread.fuel = kFuel;
  for (const Instruction* in = thread.pc; in;) in = in->run(in, thread.registers, thread);
  if (thread.state == State::Exited) {
    spare_stacks.push_back(thread.stack);
    thread.stack = nullptr;
    --thread.block->live;
    ++progress;
  }
}

void Grid::take_turn(Block& block) {
  if (block.delay) {
    --block.delay;
    return;
  }
  running_.clear();
  running_.swap(block.ready);
  for (const std::uint16_t index : running_) run_thread(block.threads[index]);
  if (block.converging && (block.ready.empty() || ++block.converging > kPatience))
    release_converging(block);
  if (block.live == 0) {
    --unfinished_;
  } else if (block.ready.empty()) {
    report_deadlock(block);
  }
}

// A hash of all that the resident blocks keep outside global memory.
Word Grid::fingerprint() const {
  Word hash = 0;
  const auto add = [&](Word value) { hash = (hash ^ hash >> 32 ^ value) * 0x9e3779b97f4a7c15; };
  for (const auto& block : resident_) {
    if (!block->live) continue;
    add(block->delay), add(block->converging);
    for (const char byte : block->shared) add(byte);
    for (const Thread& thread : block->threads) {
      if (!thread.stack) continue;
      add(reinterpret_cast<Word>(thread.pc));
      for (const Word value : thread.stack->registers) add(value);
      for (Word byte = 0; byte < thread.local_size; ++byte) add(thread.stack->local[byte]);
    }
  }
  return hash;
}

// Blocks that come back to an earlier state, with no progress between, will never end. This looks
// for that ever more rarely, since a long computation makes no progress either.
void Grid::detect_livelock() {
  idle_rounds_ = progress == last_progress_ ? idle_rounds_ + 1 : 0;
  last_progress_ = progress;
  if (idle_rounds_ < kIdleRounds) return;
  const Word since_snapshot = idle_rounds_ - (Word{1} << (63 - __builtin_clzll(idle_rounds_)));
  if (since_snapshot == 0) idle_fingerprint_ = fingerprint();
  if (since_snapshot == 0 || since_snapshot > kLongestCycle) return;
  if (fingerprint() != idle_fingerprint_) return;
  const Block& block = **std::find_if(resident_.begin(), resident_.end(),
                                      [](const auto& resident) { return resident->live; });
  const Thread& waiter = block.threads[block.ready.front()];
  waiter.fail(waiter.pc, LAUNCH_FAILED,
              "every resident block waits for a write that it will never see, and " +
                  std::to_string(volume(grid_size) - next_block_) + " blocks have yet to start");
}

bool Grid::run(const TaskPtr& running_task, Clock::time_point deadline) {
  const DefaultFloatingPoint environment;
  task = running_task;
  slice_ = ++slices;
  if (thread_order.empty()) thread_order = scrambled(volume(block_size));
  while (resident_.size() < std::min(kResident, volume(grid_size))) {
    if (spare_blocks.empty()) spare_blocks.push_back(std::make_unique<Block>());
    resident_.push_back(std::move(spare_blocks.back()));
    spare_blocks.pop_back();
    resident_.back()->live = 0;
  }
  while (unfinished_) {
    if (turns_ % kResident == 0) {
      for (auto& block : resident_) {
        if (!block->live && next_block_ < volume(grid_size)) start(*block);
      }
      detect_livelock();
    }
    const size_t slot = kTurnOrder[turns_++ % kResident];
    if (slot >= resident_.size() || !resident_[slot]->live) continue;
    take_turn(*resident_[slot]);
    if (Clock::now() >= deadline) break;
  }
  return unfinished_ == 0;
}

}  // namespace standin
