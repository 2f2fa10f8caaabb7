// Integer and bit instructions.
#include <algorithm>
#include <limits>

#include "decode.h"

namespace standin {
namespace {

using U32 = std::uint32_t;
using Int128 = __int128;
using Unsigned128 = unsigned __int128;

template <class T>
constexpr U32 kBits = 8 * sizeof(T);

constexpr Word low_bits(U32 count) { return count >= 64 ? ~Word{0} : (Word{1} << count) - 1; }

template <class T>
Word high_product(T a, T b) {
  return Word(Unsigned128(a) * Unsigned128(b) >> kBits<T>);
}

template <class T>
T saturate(Int128 value) {
  return T(std::clamp<Int128>(value, std::numeric_limits<T>::min(), std::numeric_limits<T>::max()));
}

enum Chain { kCarryIn = 1, kCarryOut = 2, kSubtract = 4, kLow = 8, kHigh = 16 };

template <class T>
STANDIN_HANDLER(add_with_carry) {
  using U = std::make_unsigned_t<T>;
  const int mode = in->mode;
  U a = get<U>(in, r, 1), b = get<U>(in, r, 2);
  if (mode & (kLow | kHigh)) {
    a = mode & kLow ? Word(a) * b : high_product(T(a), T(b));
    b = get<U>(in, r, 3);
  }
  // A subtraction adds the complement, so its flag means "no borrow". NVRTC's 128-bit division
  // relies on that, by following subc with addc.
  const bool subtracts = mode & kSubtract;
  const Unsigned128 total =
      Unsigned128(a) + (subtracts ? U(~b) : b) + (mode & kCarryIn ? thread.carry : subtracts);
  if (mode & kCarryOut) thread.carry = total >> kBits<T> & 1;
  put(in, r, 0, U(total));
  return proceed(in, r, thread);
}

Word permute(U32 a, U32 b, U32 selector) {
  const Word bytes = Word(b) << 32 | a;
  Word result = 0;
  for (int index = 0; index < 4; ++index, selector >>= 4) {
    const Word byte = bytes >> 8 * (selector & 7) & 0xff;
    result |= (selector & 8 ? (byte >> 7) * 0xff : byte) << 8 * index;
  }
  return result;
}

Word look_up_bits(Word a, Word b, Word c, U32 table) {
  Word result = 0;
  for (int row = 0; row < 8; ++row) {
    if (table >> row & 1) result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
  }
  return result;
}

template <class T>
Word extract_field(T value, U32 start, U32 length) {
  if (length == 0) return 0;
  const U32 inside = start >= kBits<T> ? 0 : std::min(length, kBits<T> - start);
  const bool negative =
      std::is_signed_v<T> && (Word(value) >> std::min(start + length - 1, kBits<T> - 1) & 1);
  return (Word(value) >> start % 64 & low_bits(inside)) | (negative ? ~low_bits(inside) : 0);
}

template <class T>
Handler decode_product(Statement& s) {
  // `mul` is `mad` with the zero that a missing operand reads as.
  switch (s.choose({"lo", "hi", "wide"})) {
    case 0:
      return pure([](Word a, Word b, Word c) { return a * b + c; });
    case 1:
      return pure([](T a, T b, Word c) { return high_product(a, b) + c; });
    case 2:
      return pure([](T a, T b, Word c) { return Word(a) * Word(b) + c; });
  }
  return nullptr;
}

template <class T>
Handler decode_arithmetic(Statement& s) {
  const std::string_view op = s.opcode;
  const bool carry_in = op == "addc" || op == "subc" || op == "madc", carry_out = s.take("cc");
  if (carry_in || carry_out) {
    s.mode = carry_in * kCarryIn | carry_out * kCarryOut | (op[0] == 's') * kSubtract |
             s.take("lo") * kLow | s.take("hi") * kHigh;
    return add_with_carry<T>;
  }
  if (op == "add" && s.take("sat"))
    return pure([](T a, T b) { return saturate<T>(Int128(a) + b); });
  if (op == "sub" && s.take("sat"))
    return pure([](T a, T b) { return saturate<T>(Int128(a) - b); });
  if (op == "add") return pure([](Word a, Word b) { return a + b; });
  if (op == "sub") return pure([](Word a, Word b) { return a - b; });
  if (op == "neg") return pure([](Word a) { return -a; });
  if (op == "abs") return pure([](T a) { return a > 0 ? Word(a) : -Word(a); });
  if (op == "mul" || op == "mad") return decode_product<T>(s);
  if (op == "mul24" || op == "mad24") {
    s.operands.resize(4);
    s.append(s.choose({"lo", "hi"}) * 16);
    return pure([](T a, T b, Word c, U32 shift) {
      return (extract_field(a, 0, 24) * extract_field(b, 0, 24) >> shift) + c;
    });
  }
  if (op == "sad")
    return pure([](T a, T b, Word c) { return c + std::max(a, b) - std::min(a, b); });
  if (op == "min" || op == "max") {
    s.append(s.take("relu") ? 0 : Word(std::numeric_limits<T>::min()));
    if (op == "min") return pure([](T a, T b, T floor) { return std::max(std::min(a, b), floor); });
    return pure([](T a, T b, T floor) { return std::max(std::max(a, b), floor); });
  }
  // Division by zero does not trap on a GPU, and its result is unspecified.
  if (op == "div") {
    return pure([](T a, T b) {
      return b == 0 ? ~Word{0} : std::is_signed_v<T> && b == T(-1) ? -Word(a) : Word(a / b);
    });
  }
  if (op == "rem") {
    return pure([](T a, T b) {
      return b == 0 ? ~Word{0} : std::is_signed_v<T> && b == T(-1) ? 0 : Word(a % b);
    });
  }
  return nullptr;
}

template <class T>
Handler decode_bits(Statement& s) {
  using U = std::make_unsigned_t<T>;
  using Byte = std::uint8_t;
  const std::string_view op = s.opcode;
  if (op == "shl") return pure([](Word a, U32 by) { return by >= 64 ? 0 : a << by; });
  if (op == "shr") return pure([](T a, U32 by) { return Word(Int128(a) >> std::min(by, 64u)); });
  if (op == "cnot") return pure([](T a) { return a == 0; });
  if (op == "popc") return pure([](U a) { return __builtin_popcountll(a); });
  if (op == "clz")
    return pure([](U a) { return a ? __builtin_clzll(a) - (64 - kBits<T>) : kBits<T>; });
  if (op == "bfe")
    return pure([](T a, Byte start, Byte length) { return extract_field(a, start, length); });
  if (op == "bfi") {
    return pure([](Word field, Word base, Byte start, Byte length) {
      return start >= 64 ? base : base ^ ((base ^ field << start) & low_bits(length) << start);
    });
  }
  if (op == "brev") {
    return pure([](U a) {
      Word reversed = 0;
      for (U32 bit = 0; bit < kBits<T>; ++bit) reversed = reversed << 1 | (a >> bit & 1);
      return reversed;
    });
  }
  if (op == "bfind") {
    s.append(s.take("shiftamt"));
    return pure([](T a, bool as_shift) {
      const U bits = Int128(a) < 0 ? ~a : a;
      if (!bits) return ~0u;
      const U32 top = 63 - __builtin_clzll(bits);
      return as_shift ? kBits<T> - 1 - top : top;
    });
  }
  if (op == "szext") {
    s.append(s.choose({"wrap", "clamp"}));
    return pure([](T a, U32 bits, bool clamp) {
      return extract_field(a, 0, clamp ? std::min(bits, 32u) : bits % 32);
    });
  }
  return nullptr;
}

Handler decode_logic(Statement& s) {
  const std::string_view op = s.opcode;
  if (op == "and") return pure([](Word a, Word b) { return a & b; });
  if (op == "or") return pure([](Word a, Word b) { return a | b; });
  if (op == "xor") return pure([](Word a, Word b) { return a ^ b; });
  if (op == "not") return pure([](Word a) { return ~a; });
  if (op == "prmt") return pure([](U32 a, U32 b, U32 selector) { return permute(a, b, selector); });
  if (op == "lop3")
    return pure([](Word a, Word b, Word c, U32 table) { return look_up_bits(a, b, c, table); });
  if (op == "bmsk") {
    s.append(s.choose({"wrap", "clamp"}));
    return pure([](U32 start, U32 length, bool clamp) {
      return clamp ? low_bits(length) << std::min(start, 32u) : low_bits(length % 32) << start % 32;
    });
  }
  if (op == "shf") {
    s.append(s.choose({"wrap", "clamp"}));
    s.append(s.choose({"r", "l"}));
    return pure([](U32 low, U32 high, U32 by, bool clamp, bool left) {
      const U32 count = clamp ? std::min(by, 32u) : by % 32;
      return (Word(high) << 32 | low) >> (left ? 32 - count : count);
    });
  }
  return nullptr;
}

Handler decode_conversion(Statement& s) {
  const bool saturates = s.take("sat");
  return with_any_integer(s.type(0), [&](auto to) {
    return with_any_integer(s.type(1), [&](auto from) {
      using To = decltype(to);
      using From = decltype(from);
      if (saturates) return pure([](From a) { return saturate<To>(a); });
      return pure([](From a) { return To(a); });
    });
  });
}

}  // namespace

Handler decode_integer(Statement& s) {
  if (s.type(0).kind == 'f' || s.type(1).kind == 'f') return nullptr;
  if (s.opcode == "cvt") return decode_conversion(s);
  if (const Handler handler = decode_logic(s)) return handler;
  return with_integer(s.type(), [&](auto zero) {
    const Handler handler = decode_arithmetic<decltype(zero)>(s);
    return handler ? handler : decode_bits<decltype(zero)>(s);
  });
}

}  // namespace standin
