// Functions whose usual routines take one lane at a time. T is a scalar or a vector of them, and
// the result is the same for both.

// A rounded quotient's whole part is right or one too large, and either way the rest is exact.
template <class T> PK_INLINE T pk_fmod(T a, T b) {
  using Element = PK_ELEMENT(T);
  const Element limit = sizeof(Element) == 4 ? 0x1p23 : 0x1p52;
  const T dividend = pk_fabs(a), divisor = pk_fabs(b), quotient = pk_trunc(dividend / divisor);
  T rest = pk_fma(-quotient, divisor, dividend);
  rest = pk_copysign(rest < 0 ? rest + divisor : rest, a);
  const auto is_unusual = ((quotient < limit) & (rest == rest)) == 0;
  if constexpr (__is_same(T, float)) {
    if (PK_UNLIKELY(is_unusual)) return __builtin_fmodf(a, b);
  } else if constexpr (__is_same(T, double)) {
    if (PK_UNLIKELY(is_unusual)) return __builtin_fmod(a, b);
  } else if (PK_UNLIKELY(pk_any(is_unusual))) {
#pragma GCC unroll 1
    PK_EACH_LANE(T) rest[lane] = pk_fmod(+a[lane], +b[lane]);
  }
  return rest;
}

template <int bytes> struct pk_doubles { typedef double type __attribute__((vector_size(bytes))); };

// pk_int_floor_divide for 64-bit integers. Doubles divide those under 2^53 exactly.
template <class T> PK_INLINE T pk_long_floor_divide(T a, T b) {
  if constexpr (sizeof(T) == 8) {
    return pk_int_floor_divide(a, b);
  } else {
#ifdef __AVX512DQ__
    using Doubles = typename pk_doubles<sizeof(T)>::type;
    const T excess = ((a + (1L << 52)) | (b + (1L << 52))) >> 53;
    if (!PK_UNLIKELY(pk_any((excess != 0) | (b == 0)))) {
      const Doubles quotient =
          __builtin_convertvector(a, Doubles) / __builtin_convertvector(b, Doubles);
      return __builtin_convertvector(pk_floor(quotient), T);
    }
#endif
#pragma GCC unroll 1
    PK_EACH_LANE(T) a[lane] = pk_int_floor_divide<i64>(a[lane], b[lane]);
    return a;
  }
}

// One step of Newton's method, with an exact residual. Without it, the vector routine misses the
// roots of some perfect cubes. The step is NaN for a zero or an infinity.
template <class T> PK_INLINE T pk_refine_cbrt(T root, T x) {
  const T square = root * root;
  const T residual = pk_fma(pk_fma(root, root, -square), root, pk_fma(square, root, -x));
  const T better = root - residual / (square + square + square);
  return better == better ? better : root;
}

PK_INLINE float pk_nextafter(float x, float y) { return __builtin_nextafterf(x, y); }
PK_INLINE double pk_nextafter(double x, double y) { return __builtin_nextafter(x, y); }
template <class V> PK_INLINE V pk_nextafter(V x, V y) {
  using Bits = decltype(x < y);
  const V least = (V)(Bits{} + 1), moved = (V)((Bits)x + (((y > x) ^ (x > 0)) | 1));
  const V next = x == y ? y : x == 0 ? pk_copysign(least, y) : moved;
  return (x != x) | (y != y) ? x + y : next;
}

// With a plain `a` for NaN, g++ would merge the two tests, and branch on the order of numbers.
#define PK_EXTREME(name, T, beats) \
  PK_INLINE T name(T a, T b) { return a != a ? a + a : a beats b ? a : b; }

PK_EXTREME(pk_minimum, float, <) PK_EXTREME(pk_minimum, double, <)

PK_EXTREME(pk_maximum, float, >) PK_EXTREME(pk_maximum, double, >)
