// Barriers and warp operations. The last thread to arrive does the work for all.
#include <algorithm>
#include <utility>

#include "decode.h"

namespace standin {
namespace {

using U32 = std::uint32_t;

enum Barrier { Plain, Count, AllTrue, AnyTrue };
constexpr int kUnaligned = 4;  // threads may come from different instructions

// Operands: result, name, predicate, and the number of threads, which is 0 for all.
void release_barrier(Block& block, const Thread& last) {
  const Instruction* in = last.pc;
  const int reduction = in->mode & ~kUnaligned;
  const auto operand = [](const Thread& t, int k) { return get<U32>(t.pc, t.registers, k); };
  const U32 name = operand(last, 1), wanted = operand(last, 3);
  const auto is_here = [&](const Thread& t) {
    return t.state == State::AtBarrier && operand(t, 1) == name;
  };
  const size_t threads = std::exchange(block.at_named_barrier[name], 0);
  size_t count = 0;
  U32 warps = 0;
  for (const Thread& thread : block.threads) {
    if (!is_here(thread)) continue;
    if ((thread.pc != in && !(thread.pc->mode & in->mode & kUnaligned)) ||
        operand(thread, 3) != wanted) {
      thread.fail(
          thread.pc, LAUNCH_FAILED,
          "some threads miss this barrier and wait at PTX line " + std::to_string(in->line));
    }
    count += get<bool>(thread.pc, thread.registers, 2);
    warps |= 1u << thread.index / 32;
  }
  if (wanted && __builtin_popcount(warps) * 32u != wanted) {
    last.fail(in, LAUNCH_FAILED, "only a part of a warp came to a barrier that counts whole warps");
  }
  const Word result = reduction == Count     ? count
                      : reduction == AllTrue ? count == threads
                                             : count != 0;
  block.at_barrier -= threads;
  if (threads == block.threads.size()) {
    block.barrier_time = ++block.clock;
  } else {
    block.partial_barrier_time = ++block.clock;
    block.partial_barrier_warps = warps;
  }
  for (const auto index : block.grid->thread_order) {
    Thread& thread = block.threads[index];
    if (!is_here(thread)) continue;
    put(thread.pc, thread.registers, 0, result);
    block.wake(thread);
  }
}

STANDIN_HANDLER(barrier) {
  Block& block = *thread.block;
  const U32 name = get<U32>(in, r, 1), wanted = get<U32>(in, r, 3);
  if (name >= 16 || wanted % 32) {
    thread.fail(in, ILLEGAL_INSTRUCTION, "a barrier is named 0 to 15, and counts whole warps");
  }
  thread.stop(in, State::AtBarrier);
  ++block.at_barrier;
  if (++block.at_named_barrier[name] == (wanted ? wanted : block.threads.size())) {
    release_barrier(block, thread);
  }
  return nullptr;
}

// Operands: result, predicate result, value, two more for a shuffle, and the mask at `kMask`.
enum Operation {
  Up,
  Down,
  Butterfly,
  Indexed,
  All,
  Any,
  Uniform,
  Ballot,
  MatchAny,
  MatchAll,
  Add,
  Min,
  Max,
  And,
  Or,
  Xor,
  Synchronize,
};
constexpr int kMask = 5;
constexpr int kOperationMask = 31, kSigned = 32, kWide = 64, kPredicate = 128;

template <class F>
void for_lanes(U32 mask, F visit) {
  for (; mask; mask &= mask - 1) visit(__builtin_ctz(mask));
}

Word value_of(const Thread& thread) {
  const Instruction* in = thread.pc;
  const Word value = get(in, thread.registers, 2);
  if (in->mode & kPredicate) return value & 1;
  return in->mode & kWide ? value : in->mode & kSigned ? Word(std::int32_t(value)) : U32(value);
}

std::pair<Word, bool> shuffle(int operation, const Thread& thread, const Word* values) {
  const int lane = thread.lane(), step = get(thread.pc, thread.registers, 3) & 31;
  const U32 control = get<U32>(thread.pc, thread.registers, 4);
  const int segment = (control >> 8) & 31;
  const int limit = (lane & segment) | (control & 31 & ~segment);
  const int source = operation == Up          ? lane - step
                     : operation == Down      ? lane + step
                     : operation == Butterfly ? lane ^ step
                                              : (lane & segment) | (step & ~segment);
  const bool in_range = operation == Up ? source >= limit : source <= limit;
  const int from = in_range ? source : lane;
  return {thread.mask >> from & 1 ? values[from] : kGarbageWord, in_range};
}

Word reduce(int operation, U32 mask, const Word* values) {
  std::int64_t total = values[__builtin_ctz(mask)];
  for_lanes(mask & (mask - 1), [&](int lane) {
    const std::int64_t value = values[lane];
    total = operation == Add   ? total + value
            : operation == Min ? std::min(total, value)
            : operation == Max ? std::max(total, value)
            : operation == And ? total & value
            : operation == Or  ? total | value
                               : total ^ value;
  });
  return total;
}

std::pair<Word, bool> result_for(int operation, const Thread& thread, const Word* values) {
  if (operation <= Indexed) return shuffle(operation, thread, values);
  const U32 mask = thread.mask;
  if (operation >= Add) return {reduce(operation, mask, values), false};
  const Word wanted = operation >= MatchAny ? values[thread.lane()] : 1;
  U32 equal = 0;
  for_lanes(mask, [&](int lane) { equal |= U32(values[lane] == wanted) << lane; });
  switch (operation) {
    case All:
      return {equal == mask, false};
    case Any:
      return {equal != 0, false};
    case Uniform:
      return {equal == mask || equal == 0, false};
    case MatchAll:
      return {equal == mask ? mask : 0, equal == mask};
    default:
      return {equal, false};
  }
}

STANDIN_HANDLER(warp_operation) {
  Block& block = *thread.block;
  Warp& warp = block.warps[thread.index / 32];
  Thread* lanes = &thread - thread.lane();
  const size_t present = block.threads.size() - lanes->index;
  const U32 mask = get<U32>(in, r, kMask) & (present >= 32 ? ~0u : (1u << present) - 1);
  if (!(mask >> thread.lane() & 1)) {
    thread.fail(in, ILLEGAL_INSTRUCTION,
                "the mask " + hex(mask) + " leaves out the lane that uses it");
  }
  thread.mask = mask;
  thread.stop(in, State::AtWarpOperation);
  warp.waiting |= 1u << thread.lane();
  if ((warp.waiting & mask) != mask) return nullptr;

  bool together = true;
  Word values[32];
  for_lanes(mask, [&](int lane) {
    together &= lanes[lane].mask == mask && lanes[lane].pc->mode == in->mode;
    values[lane] = value_of(lanes[lane]);
  });
  if (!together) return nullptr;

  warp.waiting &= ~mask;
  const int operation = in->mode & kOperationMask;
  if (operation == Synchronize) ++block.clock;
  for (int turn = 0; turn < 32; ++turn) {
    const int lane = (turn * 13 + 7) % 32;
    if (!(mask >> lane & 1)) continue;
    Thread& member = lanes[lane];
    if (operation == Synchronize) {
      for_lanes(mask, [&](int other) { warp.synchronized[lane][other] = block.clock; });
    } else {
      const auto [value, predicate] = result_for(operation, member, values);
      put(member.pc, member.registers, 0, value);
      put(member.pc, member.registers, 1, predicate);
    }
    block.wake(member);
  }
  return nullptr;
}

STANDIN_HANDLER(active_mask) {
  thread.block->converging = std::max(thread.block->converging, 1);
  return thread.stop(in, State::Converging);
}

Handler decode_warp_operation(Statement& s, int first, int choice) {
  if (choice < 0 || !s.take("sync") || s.operands.empty()) return nullptr;
  s.mode = (first + choice) | (s.type().kind == 's' ? kSigned : 0) |
           (s.type().bits == 64 ? kWide : 0) | (first == All ? kPredicate : 0);
  const Operand mask = s.operands.back();
  s.operands.pop_back();
  if (first != Synchronize) s.pair_destination();
  s.operands.resize(kMask);
  s.operands.push_back(mask);
  return warp_operation;
}

// Of the barriers for only some of a block's threads, only the reductions are known.
Handler decode_barrier(Statement& s) {
  if (s.take("warp")) return decode_warp_operation(s, Synchronize, 0);
  s.take("cta");
  if (s.opcode == "barrier" && !s.take("aligned")) s.mode = kUnaligned;
  if (s.take("red")) {
    s.mode |= Count + s.choose({"popc", "and", "or"});
    if (s.operands.size() == 4) std::swap(s.operands[2], s.operands[3]);
    return s.operands.size() >= 3 ? barrier : nullptr;
  }
  s.operands.insert(s.operands.begin(), {kSink, 0});
  return s.take("sync") && s.operands.size() == 2 ? barrier : nullptr;
}

}  // namespace

void release_converging(Block& block) {
  block.converging = 0;
  for (Thread& first : block.threads) {
    if (first.state != State::Converging) continue;
    Thread* lanes = &first - first.lane();
    const Instruction* in = first.pc;
    U32 mask = 0;
    for (size_t lane = 0; lane < 32 && lanes->index + lane < block.threads.size(); ++lane) {
      mask |= U32(lanes[lane].state == State::Converging && lanes[lane].pc == in) << lane;
    }
    for_lanes(mask, [&](int lane) {
      put(in, lanes[lane].registers, 0, mask);
      block.wake(lanes[lane]);
    });
  }
}

Handler decode_collective(Statement& s) {
  if (s.opcode == "bar" || s.opcode == "barrier") return decode_barrier(s);
  if (s.opcode == "activemask") return active_mask;
  if (s.opcode == "shfl")
    return decode_warp_operation(s, Up, s.choose({"up", "down", "bfly", "idx"}));
  if (s.opcode == "vote")
    return decode_warp_operation(s, All, s.choose({"all", "any", "uni", "ballot"}));
  if (s.opcode == "match") return decode_warp_operation(s, MatchAny, s.choose({"any", "all"}));
  if (s.opcode == "redux" && s.type().kind != 'f') {
    return decode_warp_operation(s, Add, s.choose({"add", "min", "max", "and", "or", "xor"}));
  }
  return nullptr;
}

}  // namespace standin
