// Moves, comparisons and selections, which serve integers and floating types alike.
#include "decode.h"

namespace standin {
namespace {

template <int count>
STANDIN_HANDLER(pack) {
  const int bits = in->mode / count;
  Word packed = 0;
  for (int index = 0; index < count; ++index) {
    packed |= (get(in, r, index + 1) & ((Word{1} << bits) - 1)) << index * bits;
  }
  put(in, r, 0, packed);
  return proceed(in, r, thread);
}

template <int count>
STANDIN_HANDLER(unpack) {
  const Word packed = get(in, r, count);
  for (int index = 0; index < count; ++index)
    put(in, r, index, packed >> index * (in->mode / count));
  return proceed(in, r, thread);
}

STANDIN_HANDLER(move_pair) {
  put(in, r, 0, get(in, r, 2));
  put(in, r, 1, get(in, r, 3));
  return proceed(in, r, thread);
}

Handler decode_mov(Statement& s) {
  const int to = s.widths.at(0), from = s.widths.at(1);
  s.mode = s.type().bits;
  if (to == 1 && from == 1) return pure([](Word value) { return value; });
  if (to == 2 && from == 2) return move_pair;
  if (to == 1) return from == 2 ? pack<2> : from == 4 ? pack<4> : nullptr;
  if (from == 1) return to == 2 ? unpack<2> : to == 4 ? unpack<4> : nullptr;
  return nullptr;
}

// A comparison is the set of outcomes for which it holds.
enum Outcome { kLess = 1, kEqual = 2, kGreater = 4, kUnordered = 8 };
enum Combination { kAlone, kAnd, kOr, kXor };
constexpr int kCombinationShift = 4, kFlush = 64;

template <class T>
bool compare(int outcomes, T a, T b) {
  int position = (a >= b) + (a > b);
  if constexpr (std::is_floating_point_v<T>) position += 3 * __builtin_isunordered(a, b);
  return outcomes >> position & 1;
}

// Operands: result, result for the opposite, a, b, a predicate, and at 5 the value for true.
template <class T>
STANDIN_HANDLER(compare_and_combine) {
  const T a = get<T>(in, r, 2), b = get<T>(in, r, 3);
  const bool holds =
      in->mode & kFlush ? compare(in->mode, flush(a), flush(b)) : compare(in->mode, a, b);
  const bool other = get<bool>(in, r, 4);
  const int how = in->mode >> kCombinationShift & 3;
  const auto combine = [&](bool x) {
    return how == kAnd ? x && other : how == kOr ? x || other : x != other;
  };
  put(in, r, 0, combine(holds) ? get(in, r, 5) : 0);
  put(in, r, 1, combine(!holds));
  return proceed(in, r, thread);
}

Handler decode_comparison(Statement& s) {
  int outcomes = 1 + s.choose({"lt", "eq", "le", "gt", "ne", "ge", "num", "nan", "ltu", "equ",
                               "leu", "gtu", "neu", "geu"});
  if (!outcomes) outcomes = 1 + s.choose({"lo", "", "ls", "hi", "", "hs"});
  if (!outcomes) return nullptr;
  s.mode = outcomes | (1 + s.choose({"and", "or", "xor"})) << kCombinationShift;
  if (s.take("ftz")) s.mode |= kFlush;
  const bool is_setp = s.opcode == "setp";
  if (is_setp && s.mode == outcomes && s.widths.at(0) == 1) {
    s.append(outcomes);
    return with_number(s.type(), [](auto zero) {
      using T = decltype(zero);
      return pure([](T a, T b, int wanted) { return compare(wanted, a, b); });
    });
  }
  s.pair_destination();
  s.operands.resize(5);
  s.append(is_setp ? 1 : s.type().kind == 'f' ? to_word(1.0f) : ~Word{0});
  return with_number(s.type(is_setp ? 0 : 1),
                     [](auto zero) -> Handler { return compare_and_combine<decltype(zero)>; });
}

}  // namespace

STANDIN_HANDLER(invert_predicate) {
  put(in, r, 0, !get<bool>(in, r, 1));
  return proceed(in, r, thread);
}

Handler decode_move(Statement& s) {
  if (s.opcode == "mov") return decode_mov(s);
  if (s.opcode == "setp" || s.opcode == "set") return decode_comparison(s);
  if (s.opcode == "selp") return pure([](Word a, Word b, bool first) { return first ? a : b; });
  if (s.opcode != "slct") return nullptr;
  if (s.type(1).kind != 'f')
    return pure([](Word a, Word b, std::int32_t c) { return c >= 0 ? a : b; });
  if (s.take("ftz")) return pure([](Word a, Word b, float c) { return flush(c) >= 0 ? a : b; });
  return pure([](Word a, Word b, float c) { return c >= 0 ? a : b; });
}

}  // namespace standin
