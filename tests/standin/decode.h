// Turns one PTX statement into a handler. Each family of instructions has a file of its own.
#pragma once

#include <cstring>
#include <type_traits>
#include <utility>

#include "grid.h"
#include "syntax.h"

namespace standin {

struct Statement {
  std::string_view opcode;
  std::vector<std::string_view> modifiers;  // any that no decoder takes make it unknown
  std::vector<Type> types;
  std::vector<Operand> operands;  // flattened
  std::vector<int> widths;        // how many each argument gave: `{a, b}` and `d|p` give two
  int mode = 0;

  bool take(std::string_view modifier);
  // Takes one of `choices` and returns its position, or -1.
  int choose(std::initializer_list<std::string_view> choices);
  Type type(size_t index = 0) const { return index < types.size() ? types[index] : Type{'?', 0}; }
  void append(Word constant) { operands.push_back({kZero, constant}); }
  // Gives a destination without `|p` a second half that nobody reads.
  void pair_destination();
};

// Each returns null for what it does not know.
Handler decode_integer(Statement&);
Handler decode_floating(Statement&);
Handler decode_move(Statement&);
Handler decode_access(Statement&);
Handler decode_collective(Statement&);
Handler decode_control(Statement&);

// Handlers that the compiler places itself.
#define STANDIN_HANDLER(name)                                              \
  const Instruction* name(const Instruction* in, [[maybe_unused]] Word* r, \
                          [[maybe_unused]] Thread& thread)
STANDIN_HANDLER(branch_if);       // predicate, the value on which to branch
STANDIN_HANDLER(branch_indexed);  // index, count; followed by that many branches
STANDIN_HANDLER(call_function);   // the result; followed by one entry for each argument
STANDIN_HANDLER(call_printf);     // the result, the format, the values
STANDIN_HANDLER(call_set_conditional);
STANDIN_HANDLER(leave);
STANDIN_HANDLER(invert_predicate);
Handler special_register(std::string_view name, int& mode);

template <class T>
T from_word(Word word) {
  if constexpr (std::is_same_v<T, bool>) {
    return word & 1;
  } else {
    T value;
    std::memcpy(&value, &word, sizeof value);
    return value;
  }
}

template <class T>
Word to_word(T value) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<Word>(value);
  } else {
    std::conditional_t<sizeof(T) == 4, std::uint32_t, Word> bits;
    std::memcpy(&bits, &value, sizeof value);
    return bits;
  }
}

template <class T = Word>
T get(const Instruction* in, const Word* r, int index) {
  return from_word<T>(r[in->operands[index].reg] + in->operands[index].offset);
}

template <class T>
void put(const Instruction* in, Word* r, int index, T value) {
  r[in->operands[index].reg] = to_word(value);
}

// A tail call, so that each handler has an indirect jump of its own to predict.
inline STANDIN_HANDLER(proceed) { return in[1].run(in + 1, r, thread); }

template <class F, class... Arguments, size_t... I>
Handler pure(F function, std::index_sequence<I...>) {
  static const F stateless = function;
  return [](const Instruction* in, Word* r, Thread& thread) {
    put(in, r, 0, stateless(get<Arguments>(in, r, I + 1)...));
    return proceed(in, r, thread);
  };
}

template <class F, class Result, class... Arguments>
Handler pure(F function, Result (F::*)(Arguments...) const) {
  return pure<F, Arguments...>(function, std::index_sequence_for<Arguments...>{});
}

// The handler for `operand 0 = function(operand 1, ...)`, given a lambda that captures nothing.
template <class F>
Handler pure(F function) {
  return pure(function, &F::operator());
}

// These call `make` with a zero of the C++ type that matches `type`.
template <class F>
Handler with_integer(Type type, F make) {
  if (type.kind == 'f') return nullptr;
  const bool is_signed = type.kind == 's';
  if (type.bits == 16) return is_signed ? make(std::int16_t{}) : make(std::uint16_t{});
  if (type.bits == 32) return is_signed ? make(std::int32_t{}) : make(std::uint32_t{});
  if (type.bits == 64) return is_signed ? make(std::int64_t{}) : make(Word{});
  return nullptr;
}

template <class F>
Handler with_any_integer(Type type, F make) {
  if (type.bits == 8) return type.kind == 's' ? make(std::int8_t{}) : make(std::uint8_t{});
  return with_integer(type, make);
}

template <class F>
Handler with_floating(Type type, F make) {
  if (type.kind != 'f') return nullptr;
  return type.bits == 32 ? make(float{}) : type.bits == 64 ? make(double{}) : nullptr;
}

template <class F>
Handler with_number(Type type, F make) {
  return type.kind == 'f' ? with_floating(type, make) : with_integer(type, make);
}

// What .ftz does to a value.
template <class T>
T flush(T value) {
  if constexpr (std::is_floating_point_v<T>) {
    if (!__builtin_isnormal(value) && __builtin_isfinite(value)) return value * 0;
  }
  return value;
}

}  // namespace standin
