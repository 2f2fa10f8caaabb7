// A launch in progress: its resident blocks and their threads.
#pragma once

#include <array>

#include "program.h"

namespace standin {

constexpr int kMultiprocessors = 4;
constexpr int kBlocksPerMultiprocessor = 2;
constexpr Word kSharedLimitOnRequest = 50 << 10;
constexpr int kStragglerDelay = 64;  // turns

using Dimensions = std::array<std::uint32_t, 3>;

inline Word volume(Dimensions size) { return Word{size[0]} * size[1] * size[2]; }

inline Dimensions unflatten(Word index, Dimensions size) {
  if (index < size[0]) return {std::uint32_t(index), 0, 0};
  return {std::uint32_t(index % size[0]), std::uint32_t(index / size[0] % size[1]),
          std::uint32_t(index / size[0] / size[1])};
}

struct Block;
class Grid;

struct Frame {
  const Instruction* call;
  size_t register_base;
};

// Lent to a thread while it lives, so threads that never wait share one that stays in cache.
struct Stack {
  std::vector<Word> registers;
  std::vector<char> local;
  std::vector<Frame> frames;
};

enum class State : std::uint8_t { Ready, AtBarrier, AtWarpOperation, Converging, Exited };

struct Thread {
  const Instruction* pc = nullptr;
  Word* registers = nullptr;
  Stack* stack = nullptr;
  Block* block = nullptr;
  Word slice = 0;
  Word local_size = 0;
  int fuel = 0;            // loop iterations left in this turn
  std::uint32_t mask = 0;  // of the warp operation that it waits at
  // Block times of its last fence, and of its last atomic or volatile access to shared memory.
  Word fenced = 0, observed = 0;
  std::uint16_t index = 0;
  State state = State::Ready;
  bool carry = false;
  bool preempted = false;

  unsigned lane() const { return index % 32; }
  // Both end this turn. After `yield`, the thread gets another without being woken.
  const Instruction* stop(const Instruction* at, State next) {
    pc = at;
    state = next;
    return nullptr;
  }
  const Instruction* yield(const Instruction* at);
  void fence(bool is_for_all_blocks);
  void enter(const Function& function, size_t register_base);
  [[noreturn]] void fail(const Instruction* at, Status status, const std::string& cause) const;
};

struct Warp {
  std::uint32_t waiting = 0;
  Word synchronized[32][32] = {};  // when two lanes last met at a warp barrier
};

// Who touched a byte of shared memory, and when.
struct Touch {
  Word time : 52;
  Word thread : 11;
  Word strong : 1;  // atomic or volatile
};

struct History {
  Touch write, read, other_read;
};

struct Block {
  Grid* grid = nullptr;
  Dimensions position{};
  Observer observer;
  int delay = 0;  // turns that it must sit out
  std::vector<Thread> threads;
  std::vector<Warp> warps;
  std::vector<std::uint16_t> ready;
  size_t live = 0, at_barrier = 0;
  size_t at_named_barrier[16] = {};
  int converging = 0;  // turns since a thread came to `activemask`
  std::vector<char> shared;
  std::vector<History> history;
  // The clock never goes back, so a block need not clear what the one before it left.
  Word clock = 0, start_time = 0, barrier_time = 0;
  // The last barrier that was for only some warps.
  Word partial_barrier_time = 0;
  std::uint32_t partial_barrier_warps = 0;

  void wake(Thread& thread) {
    ++thread.pc;
    thread.state = State::Ready;
    ready.push_back(thread.index);
  }
};

// The variable of a graph's conditional node.
struct Condition {
  Word handle = 0;
  unsigned value = 0;
};

class Grid {
 public:
  Grid(const Kernel& kernel, Dimensions grid_size, Dimensions block_size, Word dynamic_shared,
       std::vector<char> parameters);
  Grid(const Grid&) = delete;
  ~Grid();

  // Returns false if the deadline came first.
  bool run(const TaskPtr& task, Clock::time_point deadline);

  const Kernel& kernel;
  const Dimensions grid_size, block_size;
  std::vector<char> parameters;
  std::vector<Extent> shared_slots;
  std::vector<std::uint16_t> thread_order;
  TaskPtr task;
  Condition* condition = nullptr;  // of the loop that it is in
  Visibility visibility;
  unsigned writes = 0;
  Word progress = 0;  // counts writes, exits of threads, and reads of what the host may change
  bool has_straggler = false;

 private:
  void start(Block& block);
  void take_turn(Block& block);
  void run_thread(Thread& thread);
  Word fingerprint() const;
  void detect_livelock();

  std::vector<std::unique_ptr<Block>> resident_;
  std::vector<std::uint16_t> running_;
  Word next_block_ = 0, unfinished_ = 0, turns_ = 0, slice_ = 0;
  Word last_progress_ = 0, idle_rounds_ = 0, idle_fingerprint_ = 0;
};

// True now and then, to interrupt a thread between a read and the write that depends on it.
// Never twice running, or the holder of a lock could be kept from releasing it.
inline bool should_preempt(Thread& thread) {
  return thread.preempted = !thread.preempted && ++thread.block->grid->writes % 61 == 0;
}

// Delays the first block of a launch to fence or to use a global atomic, right after it has done
// so. The others then overtake it, or pile up behind it.
inline bool should_straggle(Block& block) {
  if (block.grid->has_straggler) return false;
  block.delay = kStragglerDelay;
  return block.grid->has_straggler = true;
}

// Lets go the threads that wait at `activemask`, in the groups in which they came.
void release_converging(Block& block);

// Checks bounds, races and that something was written.
char* shared_bytes(const Instruction* in, Thread& thread, std::uint32_t address, Word size,
                   bool reads, bool writes, bool strong);

// Reads through a generic address, with every check.
void read_generic(const Instruction* in, Thread& thread, Word address, void* value, Word size);

}  // namespace standin
