// The prelude that the dialects of C++ share. A kernel gets only the paragraphs that it uses: see
// dialect.py. Each dialect's own header defines PK_INLINE and PK_WRAPPING.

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

template <class T> T pk_by_value(T);
template <class T> auto pk_lane_of(T x, int) -> decltype(pk_by_value(x[0]));
template <class T> T pk_lane_of(T x, long);
#define PK_ELEMENT(T) decltype(pk_lane_of(T{}, 0))

template <class T> PK_INLINE T pk_min(T a, T b) { return b < a ? b : a; }

template <class T> PK_INLINE T pk_max(T a, T b) { return b > a ? b : a; }

template <class T> PK_INLINE T pk_minimum(T a, T b) { return a != a ? a : a < b ? a : b; }

template <class T> PK_INLINE T pk_maximum(T a, T b) { return a != a ? a : a > b ? a : b; }

template <class T> PK_INLINE T pk_fmin(T a, T b) { return a != a ? b : b < a ? b : a; }

template <class T> PK_INLINE T pk_fmax(T a, T b) { return a != a ? b : b > a ? b : a; }

template <class T> PK_INLINE T pk_abs(T x) { return x < 0 ? T(-PK_WRAPPING(T, x)) : x; }

template <class T> PK_INLINE T pk_square(T x) { return PK_WRAPPING(T, x) * x; }

template <class T> PK_INLINE T pk_sign(T x) {
  return x > 0 ? T(T{} + 1) : x < 0 ? T(T{} - 1) : x == 0 ? T{} : x;
}

template <class T> PK_INLINE T pk_keep_below(T x, T limit) {
  return x < limit ? (x > -limit ? x : -limit) : -limit;
}

template <class T> PK_INLINE T pk_left_shift(T a, T b) {
  constexpr PK_ELEMENT(T) last = 8 * sizeof(last) - 1;
  return (b & last) == b ? T(PK_WRAPPING(T, a) << (b & last)) : T{};
}

template <class T> PK_INLINE T pk_right_shift(T a, T b) {
  constexpr PK_ELEMENT(T) last = 8 * sizeof(last) - 1;
  return (b & last) == b ? T(a >> (b & last)) : T(a >> last >> 1);
}

// The processor would trap on the smallest integer divided by -1.
template <class T> PK_INLINE T pk_int_fmod(T a, T b) {
  return b == 0 || (T(-1) < 0 && b == T(-1)) ? 0 : a % b;
}

template <class T> PK_INLINE T pk_int_floor_divide(T a, T b) {
  if (PK_UNLIKELY(b == 0 || (T(-1) < 0 && b == T(-1)))) return PK_WRAPPING(T, a) * b;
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

// Rounds once, as Python does, by long division to 55 bits and a last bit for any remainder.
static double pk_exact_quotient(i64 a, i64 b) {
  if (a == 0 || b == 0) return double(a) / double(b);
  const u64 dividend = a < 0 ? -(u64)a : a, divisor = b < 0 ? -(u64)b : b;
  u64 quotient = dividend / divisor, rest = dividend % divisor;
  double scale = (a < 0) == (b < 0) ? 1 : -1;
  for (; quotient < 1UL << 54; scale /= 2) {
    rest *= 2;
    quotient = 2 * quotient + (rest >= divisor);
    if (rest >= divisor) rest -= divisor;
  }
  return double(quotient | (rest != 0)) * scale;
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

// Defines `name` for floats and doubles, as a function of C's math library.
#define PK_LIBM_1(T, name, function) PK_INLINE T name(T x) { return function(x); }
#define PK_LIBM_2(T, name, function) PK_INLINE T name(T x, T y) { return function(x, y); }
#define PK_LIBM_3(T, name, function) PK_INLINE T name(T x, T y, T z) { return function(x, y, z); }
#define PK_LIBM(name, function, arity) \
  PK_LIBM_##arity(double, name, function) PK_LIBM_##arity(float, name, function##f)

PK_LIBM(pk_fabs, ${lib}fabs, 1)

PK_LIBM(pk_sqrt, ${lib}sqrt, 1)

PK_LIBM(pk_rint, ${lib}rint, 1)

PK_LIBM(pk_floor, ${lib}floor, 1)

PK_LIBM(pk_ceil, ${lib}ceil, 1)

PK_LIBM(pk_trunc, ${lib}trunc, 1)

PK_LIBM(pk_copysign, ${lib}copysign, 2)

PK_LIBM(pk_fmod, ${lib}fmod, 2)

PK_LIBM(pk_fma, ${lib}fma, 3)

template <class T> PK_INLINE auto pk_isnan(T x) { return x != x; }

template <class T> PK_INLINE auto pk_isinf(T x) { return pk_fabs(x) == $inf; }

template <class T> PK_INLINE auto pk_isfinite(T x) { return pk_fabs(x) < $inf; }

template <class T> static T pk_remainder(T a, T b) {
  T rest = pk_fmod(a, b);
  if (rest == 0) return pk_copysign(T(0), b);
  return (rest < 0) != (b < 0) ? rest + b : rest;
}

// Dividing what fmod leaves over gives a quotient that is whole but for rounding.
template <class T> static T pk_floor_divide(T a, T b) {
  if (b == 0) return a / b;
  T rest = pk_fmod(a, b), quotient = (a - rest) / b;
  if (rest != 0 && (rest < 0) != (b < 0)) quotient -= 1;
  if (quotient == 0) return pk_copysign(T(0), a / b);
  T whole = pk_floor(quotient);
  return quotient - whole > T(0.5) ? whole + 1 : whole;
}

template <class T> PK_INLINE T pk_ldexp(T x, i64 exponent) {
  return ${lib}ldexp(x, pk_max(-4096L, pk_min(exponent, 4096L)));
}

PK_INLINE i64 pk_binary_exponent(double x) {
  int exponent = 0;
  if (pk_isfinite(x)) ${lib}frexp(x, &exponent);
  return exponent;
}

template <class T> struct pk_complex {
  T re, im;
  using Z = pk_complex;
  friend Z operator-(Z a) { return {-a.re, -a.im}; }
  friend Z operator+(Z a, Z b) { return {a.re + b.re, a.im + b.im}; }
  friend Z operator-(Z a, Z b) { return {a.re - b.re, a.im - b.im}; }
  friend Z operator*(Z a, Z b) { return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re}; }
  friend bool operator==(Z a, Z b) { return a.re == b.re && a.im == b.im; }
  friend bool operator!=(Z a, Z b) { return !(a == b); }
  // Smith's method, which scales by the larger part so that nothing overflows needlessly.
  friend Z operator/(Z a, Z b) {
    if (b.re == 0 && b.im == 0) return {a.re / T(0), a.im / T(0)};
    if (pk_fabs(b.re) >= pk_fabs(b.im)) {
      T ratio = b.im / b.re, scale = 1 / (b.re + b.im * ratio);
      return {(a.re + a.im * ratio) * scale, (a.im - a.re * ratio) * scale};
    }
    T ratio = b.re / b.im, scale = 1 / (b.im + b.re * ratio);
    return {(a.re * ratio + a.im) * scale, (a.im * ratio - a.re) * scale};
  }
};
typedef pk_complex<float> c64;
typedef pk_complex<double> c128;

static c128 pk_python_divide(c128 a, c128 b) {
  if (b.re == 0 && b.im == 0) return a / b;
  if (pk_fabs(b.re) >= pk_fabs(b.im)) {
    double ratio = b.im / b.re, scale = b.re + b.im * ratio;
    return {(a.re + a.im * ratio) / scale, (a.im - a.re * ratio) / scale};
  }
  double ratio = b.re / b.im, scale = b.re * ratio + b.im;
  return {(a.re * ratio + a.im) / scale, (a.im * ratio - a.re) / scale};
}

template <class Z, class T> PK_INLINE Z pk_convert(pk_complex<T> z) {
  return {decltype(Z::re)(z.re), decltype(Z::re)(z.im)};
}

template <class Z> PK_INLINE Z pk_conjugate(Z z) { return {z.re, -z.im}; }

PK_INLINE double pk_norm(c128 z) { return ${lib}hypot(z.re, z.im); }
PK_INLINE float pk_norm(c64 z) { return ${lib}hypotf(z.re, z.im); }

template <class T> static pk_complex<T> pk_direction(pk_complex<T> z) {
  T size = pk_norm(z);
  if (size == 0) return {0, 0};
  if (pk_isinf(z.re) != pk_isinf(z.im)) {
    return {pk_isinf(z.re) ? pk_sign(z.re) : 0, pk_isinf(z.im) ? pk_sign(z.im) : 0};
  }
  return {z.re / size, z.im / size};
}

template <class Z> PK_INLINE bool pk_complex_isnan(Z z) { return pk_isnan(z.re) || pk_isnan(z.im); }

template <class Z> PK_INLINE bool pk_complex_isinf(Z z) { return pk_isinf(z.re) || pk_isinf(z.im); }

template <class Z> PK_INLINE bool pk_complex_isfinite(Z z) {
  return pk_isfinite(z.re) && pk_isfinite(z.im);
}

// As NumPy: small whole powers are products, so that 1j ** 2 is exactly -1.
template <class T> static pk_complex<T> pk_complex_power(pk_complex<T> a, pk_complex<T> b) {
  using Z = pk_complex<T>;
  if (b == Z{}) return {1, 0};
  if (a == Z{}) return b.re > 0 ? Z{} : Z{$nan, $nan};
  if (b.im == 0 && pk_fabs(b.re) < 100 && b.re == (int)b.re) {
    if (b.re == 1 || b.re == 2 || b.re == 3) return b.re == 1 ? a : b.re == 2 ? a * a : a * (a * a);
    Z result{1, 0};
    for (int count = pk_fabs(b.re); count; count >>= 1, a = a * a) {
      if (count & 1) result = result * a;
    }
    return b.re < 0 ? Z{1, 0} / result : result;
  }
  return pk_cpow(a, b);
}
