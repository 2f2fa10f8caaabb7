// The prelude that all dialects share. A kernel gets only the paragraphs that it uses: see
// prelude.py. Each dialect's own headers define PK_INLINE, PK_WRAPPING and the complex types.
//
// This is C, but for templates over one real type T, which may be a SIMD vector. PK_Z is the complex
// type with parts of T. So that prelude.py can instantiate them for a dialect of C, a template calls
// other templates only on T, and any other function calls them only on doubles.

#define PK_UNLIKELY(condition) __builtin_expect(!!(condition), 0)

#define PK_STRIP 16384  // loop passes between two polls

PK_INLINE i64 pk_strip_end(i64 start, i64 stop) {
  return PK_UNLIKELY((u64)stop - start > PK_STRIP) ? start + PK_STRIP : stop;
}

PK_INLINE i64 pk_range_length(i64 start, i64 stop, i64 step) {
  if (step > 0 ? start >= stop : step == 0 || start <= stop) return 0;
  u64 last = step > 0 ? ((u64)stop - start - 1) / step : ((u64)start - stop - 1) / -(u64)step;
  return last < 0x7fffffffffffffffUL ? last + 1 : 0x7fffffffffffffffL;
}

template <class T> PK_INLINE T pk_min(T a, T b) { return b < a ? b : a; }

template <class T> PK_INLINE T pk_max(T a, T b) { return b > a ? b : a; }

template <class T> PK_INLINE T pk_minimum(T a, T b) { return a != a ? a : a < b ? a : b; }

template <class T> PK_INLINE T pk_maximum(T a, T b) { return a != a ? a : a > b ? a : b; }

template <class T> PK_INLINE T pk_fmin(T a, T b) { return a != a ? b : b < a ? b : a; }

template <class T> PK_INLINE T pk_fmax(T a, T b) { return a != a ? b : b > a ? b : a; }

template <class T> PK_INLINE T pk_abs(T x) { return x < 0 ? (T)(-PK_WRAPPING(T, x)) : x; }

template <class T> PK_INLINE T pk_square(T x) { return PK_WRAPPING(T, x) * x; }

template <class T> PK_INLINE T pk_sign(T x) {
  return x > 0 ? (T)(T{} + 1) : x < 0 ? (T)(T{} - 1) : x == 0 ? T{} : x;
}

template <class T> PK_INLINE T pk_keep_below(T x, T limit) {
  return x < limit ? (x > -limit ? x : -limit) : -limit;
}

template <class T> PK_INLINE T pk_left_shift(T a, T b) {
  const PK_ELEMENT(T) last = 8 * sizeof(last) - 1;
  return (b & last) == b ? (T)(PK_WRAPPING(T, a) << (b & last)) : T{};
}

template <class T> PK_INLINE T pk_right_shift(T a, T b) {
  const PK_ELEMENT(T) last = 8 * sizeof(last) - 1;
  return (b & last) == b ? (T)(a >> (b & last)) : (T)(a >> last >> 1);
}

// The processor would trap on the smallest integer divided by -1.
template <class T> PK_INLINE T pk_int_fmod(T a, T b) {
  return b == 0 || ((T)-1 < 0 && b == (T)-1) ? 0 : a % b;
}

template <class T> PK_INLINE T pk_int_floor_divide(T a, T b) {
  if (PK_UNLIKELY(b == 0 || ((T)-1 < 0 && b == (T)-1))) return PK_WRAPPING(T, a) * b;
  return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

template <class T> PK_INLINE T pk_int_remainder(T a, T b) {
  T rest = pk_int_fmod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

template <class T> PK_INLINE T pk_int_power(T base, T exponent) {
  T result = 1;
  for (; exponent > 0; exponent >>= 1, base = pk_square(base)) {
    if (exponent & 1) result = PK_WRAPPING(T, result) * base;
  }
  return result;
}

// Multiplies the unevaluated sum *high + *low by another, keeping the rounding error in *low.
// `lows` counts the low parts that may not be zero. If only one, it is *low.
template <class T> PK_INLINE void pk_multiply_sums(T* high, T* low, T other, T other_low, int lows) {
  const T product = *high * other;
  T error = pk_fma(*high, other, -product);
  if (lows > 0) error = pk_fma(*low, other, error);
  if (lows > 1) error = pk_fma(*high, other_low, error);
  *high = product;
  *low = error;
}

// Replaces *high by its inverse, whose rounding error goes in *low. pk_max drops the NaN of 0 * inf.
template <class T> PK_INLINE void pk_invert(T* high, T* low) {
  const T one = T{} + 1, inverse = pk_divide(one, *high);
  *low = inverse * pk_max(-one, pk_fma(-*high, inverse, one));
  *high = inverse;
}

// The product of two unevaluated sums. Where one has overflowed, its error is dropped.
template <class T> PK_INLINE T pk_rounded_product(T a, T a_low, T b, T b_low) {
  const T error = pk_fma(a, b_low, a_low * b);
  return pk_fma(a, b, error > -$inf ? error : T{});
}

// Squares and multiplies in twice the precision, so that the result is within an ULP or two.
// No partial product overflows or underflows before the result does.
template <class T> PK_INLINE T pk_whole_power(T x, i64 exponent) {
  if (exponent == 0) return T{} + 1;
  const u64 count = exponent < 0 ? -(u64)exponent : exponent;
  T base = count & 1 ? pk_fabs(x) : x, base_low = T{};
  const bool is_inverse = exponent < 0;
  if (is_inverse) pk_invert(&base, &base_low);
  if (count == 1) return pk_copysign(base, x);
  T root = base, root_low = base_low;  // becomes base to the power count / 2
  int top = 0;
  while (count >> top > 3) ++top;
  for (int bit = top; bit > 0; --bit) {
    pk_multiply_sums(&root, &root_low, root, root_low, is_inverse || bit < top ? 2 : 0);
    if (count >> bit & 1) pk_multiply_sums(&root, &root_low, base, base_low, 1 + is_inverse);
  }
  T rest = root, rest_low = root_low;
  if (count & 1) pk_multiply_sums(&rest, &rest_low, base, base_low, 1 + is_inverse);
  const T size = pk_rounded_product(root, root_low, rest, rest_low);
  return count & 1 ? pk_copysign(size, x) : size;
}

// Rounds once, as Python does, by long division to 55 bits and a last bit for any remainder.
static double pk_exact_quotient(i64 a, i64 b) {
  if (a == 0 || b == 0) return (double)a / (double)b;
  const u64 dividend = a < 0 ? -(u64)a : a, divisor = b < 0 ? -(u64)b : b;
  u64 quotient = dividend / divisor, rest = dividend % divisor;
  double scale = (a < 0) == (b < 0) ? 1 : -1;
  for (; quotient < 1UL << 54; scale /= 2) {
    rest *= 2;
    quotient = 2 * quotient + (rest >= divisor);
    if (rest >= divisor) rest -= divisor;
  }
  return (double)(quotient | (rest != 0)) * scale;
}

template <class T> static T pk_gcd(T a, T b) {
  u64 x = a < 0 ? -(u64)a : a, y = b < 0 ? -(u64)b : b;
  while (y) {
    u64 rest = x % y;
    x = y;
    y = rest;
  }
  return x;
}

template <class T> PK_INLINE auto pk_isnan(T x) { return x != x; }

template <class T> PK_INLINE auto pk_isinf(T x) { return pk_fabs(x) == $inf; }

template <class T> PK_INLINE auto pk_isfinite(T x) { return pk_fabs(x) < $inf; }

template <class T> PK_INLINE auto pk_signbit(T x) { return pk_copysign(T{} + 1, x) < 0; }

template <class T> PK_INLINE T pk_remainder(T a, T b) {
  const T rest = pk_fmod(a, b);
  return rest == 0 ? pk_copysign(T{}, b) : (rest < 0) != (b < 0) ? rest + b : rest;
}

// Dividing what fmod leaves over gives a quotient that is whole but for rounding.
template <class T> PK_INLINE T pk_floor_divide(T a, T b) {
  const T one = T{} + 1, ratio = a / b, rest = pk_fmod(a, b), truncated = pk_divide(a - rest, b);
  const T quotient = (rest != 0) & ((rest < 0) != (b < 0)) ? truncated - one : truncated;
  const T whole = pk_floor(quotient), nearest = quotient - whole > one / 2 ? whole + one : whole;
  return b == 0 ? ratio : quotient == 0 ? pk_copysign(T{}, ratio) : nearest;
}

template <class T> PK_INLINE T pk_ldexp(T x, i64 exponent) {
  return ${lib}ldexp(x, (int)(exponent < -4096 ? -4096 : exponent > 4096 ? 4096 : exponent));
}

PK_INLINE i64 pk_binary_exponent(double x) {
  int exponent = 0;
  if (pk_isfinite(x)) ${lib}frexp(x, &exponent);
  return exponent;
}

template <class T> PK_INLINE PK_Z pk_make_complex(T re, T im) { return (PK_Z){re, im}; }

PK_INLINE c64 pk_to_c64(c128 z) { return (c64){(float)z.re, (float)z.im}; }

PK_INLINE c128 pk_to_c128(c64 z) { return (c128){z.re, z.im}; }

template <class T> PK_INLINE PK_Z pk_complex_negative(PK_Z z) { return (PK_Z){-z.re, -z.im}; }

template <class T> PK_INLINE PK_Z pk_conjugate(PK_Z z) { return (PK_Z){z.re, -z.im}; }

template <class T> PK_INLINE PK_Z pk_complex_add(PK_Z a, PK_Z b) { return (PK_Z){a.re + b.re, a.im + b.im}; }

template <class T> PK_INLINE PK_Z pk_complex_subtract(PK_Z a, PK_Z b) { return (PK_Z){a.re - b.re, a.im - b.im}; }

template <class T> PK_INLINE PK_Z pk_complex_multiply(PK_Z a, PK_Z b) {
  return (PK_Z){pk_product(a.re, b.re) - pk_product(a.im, b.im),
                pk_product(a.re, b.im) + pk_product(a.im, b.re)};
}

template <class T> PK_INLINE PK_Z pk_complex_square(PK_Z z) { return pk_complex_multiply(z, z); }

template <class T> PK_INLINE bool pk_complex_equal(PK_Z a, PK_Z b) { return a.re == b.re && a.im == b.im; }

// Smith's method, which scales by the larger part so that nothing overflows needlessly.
// It has no branches, so that a loop over it can be vectorised.
template <class T> PK_INLINE PK_Z pk_complex_divide(PK_Z a, PK_Z b) {
  const bool is_flat = pk_fabs(b.re) >= pk_fabs(b.im), is_zero = (b.re == 0) & (b.im == 0);
  const T larger = is_flat ? b.re : b.im, smaller = is_flat ? b.im : b.re;
  const T along = is_flat ? a.re : a.im, across = is_flat ? a.im : a.re;
  const T ratio = pk_divide(smaller, larger), turned = pk_product(along, ratio);
  const T scale = pk_divide((T)1, larger + pk_product(smaller, ratio));
  const T re = along + pk_product(across, ratio), im = is_flat ? across - turned : turned - across;
  return (PK_Z){is_zero ? a.re * (T)$inf : re * scale, is_zero ? a.im * (T)$inf : im * scale};
}

static c128 pk_python_divide(c128 a, c128 b) {
  if (b.re == 0 && b.im == 0) return pk_complex_divide(a, b);
  if (pk_fabs(b.re) >= pk_fabs(b.im)) {
    double ratio = b.im / b.re, scale = b.re + b.im * ratio;
    return (c128){(a.re + pk_product(a.im, ratio)) / scale, (a.im - pk_product(a.re, ratio)) / scale};
  }
  double ratio = b.re / b.im, scale = b.re * ratio + b.im;
  return (c128){(pk_product(a.re, ratio) + a.im) / scale, (pk_product(a.im, ratio) - a.re) / scale};
}

template <class T> PK_INLINE T pk_norm(PK_Z z) { return pk_hypot(z.re, z.im); }

template <class T> static PK_Z pk_direction(PK_Z z) {
  T size = pk_norm(z);
  if (size == 0) return (PK_Z){0, 0};
  if (pk_isinf(z.re) != pk_isinf(z.im)) {
    return (PK_Z){pk_isinf(z.re) ? pk_sign(z.re) : 0, pk_isinf(z.im) ? pk_sign(z.im) : 0};
  }
  return (PK_Z){pk_divide(z.re, size), pk_divide(z.im, size)};
}

template <class T> PK_INLINE bool pk_complex_isnan(PK_Z z) { return pk_isnan(z.re) || pk_isnan(z.im); }

template <class T> PK_INLINE bool pk_complex_isinf(PK_Z z) { return pk_isinf(z.re) || pk_isinf(z.im); }

template <class T> PK_INLINE bool pk_complex_isfinite(PK_Z z) {
  return pk_isfinite(z.re) && pk_isfinite(z.im);
}

// As NumPy: small whole powers are products, so that 1j ** 2 is exactly -1.
template <class T> static PK_Z pk_complex_power(PK_Z a, PK_Z b) {
  const PK_Z one = {1, 0};
  if (b.re == 0 && b.im == 0) return one;
  if (a.re == 0 && a.im == 0) return b.re > 0 ? (PK_Z){0, 0} : (PK_Z){$nan, $nan};
  if (b.im == 0 && pk_fabs(b.re) < 100 && b.re == (int)b.re) {
    if (b.re == 1) return a;
    if (b.re == 2) return pk_complex_square(a);
    if (b.re == 3) return pk_complex_multiply(a, pk_complex_square(a));
    PK_Z result = one;
    for (int count = pk_fabs(b.re); count; count >>= 1, a = pk_complex_square(a)) {
      if (count & 1) result = pk_complex_multiply(result, a);
    }
    return b.re < 0 ? pk_complex_divide(one, result) : result;
  }
  return pk_cpow(a, b);
}

// Keeps 52 bits of a large integer, and sets the last of them if any that it drops was set.
template <class T> PK_INLINE T pk_shorten_to_odd(T x) {
  return (u64)(x >> 32) + 1 < 2 ? x : (x | ((x & 0xfff) + 0xfff)) & ~(T)0xfff;
}

// The bits of the 16-bit float that comes after `from`, whose own they are, on the way to `to`.
PK_INLINE u16 pk_next_half_bits(u16 bits, float from, float to) {
  if (from != from || to != to) return 0x7fff;
  if (from == to) return bits;
  if (from == 0) return to > 0 ? 1 : 0x8001;
  return (to > from) == (from > 0) ? bits + 1 : bits - 1;
}
