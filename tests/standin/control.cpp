// Branches, calls, fences and special registers.
#include "decode.h"

namespace standin {
namespace {

char* local_at(Thread& thread, Word address) {
  return thread.stack->local.data() + (address - kLocalWindow);
}

const Function& current_function(const Thread& thread) {
  const std::vector<Frame>& frames = thread.stack->frames;
  return frames.empty() ? thread.block->grid->kernel.entry : *frames.back().call->callee;
}

STANDIN_HANDLER(exit_thread) { return thread.stop(in, State::Exited); }
STANDIN_HANDLER(trap) { thread.fail(in, LAUNCH_FAILED, "trap"); }
STANDIN_HANDLER(sleep) { return thread.yield(in + 1); }

STANDIN_HANDLER(fence) {
  const bool is_for_all_blocks = in->mode;
  thread.fence(is_for_all_blocks);
  if (is_for_all_blocks && should_straggle(*thread.block)) return thread.yield(in + 1);
  return proceed(in, r, thread);
}

template <class F>
Handler reader(F function) {
  static const F stateless = function;
  return [](const Instruction* in, Word* r, Thread& thread) {
    put(in, r, 0, Word(stateless(thread, in->mode)));
    return proceed(in, r, thread);
  };
}

template <class T>
T read_value(const Instruction* in, Thread& thread, Word& address) {
  T value;
  address = round_up(address, sizeof value);
  read_generic(in, thread, address, &value, sizeof value);
  address += sizeof value;
  return value;
}

std::string read_string(const Instruction* in, Thread& thread, Word address) {
  std::string text;
  while (const char c = read_value<char>(in, thread, address)) text += c;
  return text;
}

}  // namespace

STANDIN_HANDLER(branch_if) {
  if (get<bool>(in, r, 0) != in->operands[1].offset) return proceed(in, r, thread);
  if (in->jump <= 0 && --thread.fuel <= 0) return thread.yield(in + in->jump);
  return in + in->jump;
}

STANDIN_HANDLER(branch_indexed) {
  const auto index = get<std::uint32_t>(in, r, 0);
  if (index >= get(in, r, 1)) thread.fail(in, ILLEGAL_INSTRUCTION, "branch index out of range");
  return in + 1 + index;
}

STANDIN_HANDLER(call_function) {
  const Function& callee = *in->callee;
  const size_t base = r - thread.stack->registers.data();
  const size_t callee_base = base + current_function(thread).register_count;
  const Word caller_frame = r[kFrame];
  thread.stack->frames.push_back({in, base});
  thread.enter(callee, callee_base);
  const Instruction* argument = in + 1;
  for (const Extent& parameter : callee.parameters) {
    std::memcpy(local_at(thread, thread.registers[kFrame] + parameter.offset),
                local_at(thread, caller_frame + argument++->operands[0].offset), parameter.size);
  }
  return thread.pc;
}

STANDIN_HANDLER(leave) {
  if (thread.stack->frames.empty()) return thread.stop(in, State::Exited);
  const auto [call, base] = thread.stack->frames.back();
  thread.stack->frames.pop_back();
  thread.registers = thread.stack->registers.data() + base;
  thread.local_size -= call->callee->frame_size;
  for (const Extent& result : call->callee->results) {
    std::memcpy(local_at(thread, get(call, thread.registers, 0)),
                local_at(thread, r[kFrame] + result.offset), result.size);
  }
  return call + 1 + call->callee->parameters.size();
}

STANDIN_HANDLER(call_printf) {
  Word format_at = get(in, r, 1), values_at = get(in, r, 2);
  const std::string format = read_string(in, thread, read_value<Word>(in, thread, format_at));
  Word values = read_value<Word>(in, thread, values_at);
  for (size_t at = 0; at < format.size(); ++at) {
    const size_t end = format[at] == '%' ? format.find_first_of("%cdiouxXpeEfFgGaAs", at + 1) : at;
    if (end == format.npos) break;
    const std::string field = format.substr(at, end + 1 - at);
    if (end == at || field.back() == '%') {
      std::putchar(field.back());
    } else if (field.find('*') != field.npos) {
      thread.fail(in, NOT_SUPPORTED, "printf with a * width");
    } else if (field.back() == 's') {
      std::printf(field.c_str(),
                  read_string(in, thread, read_value<Word>(in, thread, values)).c_str());
    } else if (std::strchr("eEfFgGaA", field.back())) {
      std::printf(field.c_str(), read_value<double>(in, thread, values));
    } else if (field.find_first_of("lp") != field.npos) {
      std::printf(field.c_str(), read_value<Word>(in, thread, values));
    } else {
      std::printf(field.c_str(), read_value<int>(in, thread, values));
    }
    at = end;
  }
  std::fflush(stdout);
  return in + 1;
}

STANDIN_HANDLER(call_set_conditional) {
  Word handle_at = get(in, r, 0), value_at = get(in, r, 1);
  Condition* condition = thread.block->grid->condition;
  if (!condition || condition->handle != read_value<Word>(in, thread, handle_at)) {
    thread.fail(in, LAUNCH_FAILED, "the handle is not that of a loop around this kernel");
  }
  condition->value = read_value<unsigned>(in, thread, value_at);
  return in + 1;
}

Handler special_register(std::string_view name, int& mode) {
  if (name.size() > 2 && name[name.size() - 2] == '.' && name.back() >= 'x' && name.back() <= 'z') {
    mode = name.back() - 'x';
    name.remove_suffix(2);
  }
  using T = const Thread&;
  if (name == "%tid")
    return reader(
        [](T t, int axis) { return unflatten(t.index, t.block->grid->block_size)[axis]; });
  if (name == "%ntid") return reader([](T t, int axis) { return t.block->grid->block_size[axis]; });
  if (name == "%ctaid") return reader([](T t, int axis) { return t.block->position[axis]; });
  if (name == "%nctaid")
    return reader([](T t, int axis) { return t.block->grid->grid_size[axis]; });
  if (name == "%laneid") return reader([](T t, int) { return t.lane(); });
  if (name == "%warpid") return reader([](T t, int) { return t.index / 32; });
  if (name == "%nwarpid") return reader([](T, int) { return 64; });
  if (name == "%smid")
    return reader([](T t, int) { return t.block->position[0] % kMultiprocessors; });
  if (name == "%nsmid") return reader([](T, int) { return kMultiprocessors; });
  if (name == "%gridid") return reader([](T t, int) { return t.block->grid->task->issued; });
  if (name == "%lanemask_eq") return reader([](T t, int) { return 1u << t.lane(); });
  if (name == "%lanemask_lt") return reader([](T t, int) { return ~(~0u << t.lane()); });
  if (name == "%lanemask_le") return reader([](T t, int) { return ~(~1u << t.lane()); });
  if (name == "%lanemask_ge") return reader([](T t, int) { return ~0u << t.lane(); });
  if (name == "%lanemask_gt") return reader([](T t, int) { return ~1u << t.lane(); });
  if (name == "%dynamic_smem_size")
    return reader([](T t, int) { return t.block->grid->shared_slots[kDynamicSlot].size; });
  if (name == "%total_smem_size") return reader([](T t, int) { return t.block->shared.size(); });
  if (name == "%clock_hi" || name == "%globaltimer_hi") {
    mode = 32;
  } else if (name != "%clock" && name != "%clock64" && name != "%globaltimer" &&
             name != "%globaltimer_lo") {
    return nullptr;
  }
  return reader([](T, int shift) {
    return std::chrono::nanoseconds(Clock::now().time_since_epoch()).count() >> shift;
  });
}

Handler decode_control(Statement& s) {
  if (s.opcode == "exit") return exit_thread;
  if (s.opcode == "trap") return trap;
  if (s.opcode == "nanosleep") return sleep;
  if (s.opcode == "ret") {
    s.take("uni");
    return leave;
  }
  if (s.opcode == "membar" || s.opcode == "fence") {
    s.choose({"sc", "acq_rel", "acquire", "release"});
    s.mode = s.choose({"cta", "cluster", "gl", "gpu", "sys"}) >= 2;
    return fence;
  }
  if (s.opcode == "prefetch" || s.opcode == "prefetchu") {
    s.modifiers.clear();
    return proceed;
  }
  return nullptr;
}

}  // namespace standin
