// What prelude.h needs of a dialect of C++.

template <class T> T pk_by_value(T);
template <class T> auto pk_lane_of(T x, int) -> decltype(pk_by_value(x[0]));
template <class T> T pk_lane_of(T x, long);
#define PK_ELEMENT(T) decltype(pk_lane_of(T{}, 0))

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

PK_LIBM(pk_hypot, ${lib}hypot, 2)

PK_LIBM(pk_fma, ${lib}fma, 3)

template <class T> PK_INLINE T pk_divide(T a, T b) { return a / b; }

// Despite -ffp-contract=off, g++ 12 fuses neighbours such as a * b - c and d * e + f.
template <class T> PK_INLINE T pk_product(T a, T b) {
#if __GNUC__ == 12
  return __builtin_assoc_barrier(a * b);
#else
  return a * b;
#endif
}

template <class T> struct pk_complex {
  T re, im;
};
#define PK_Z pk_complex<T>
typedef pk_complex<float> c64;
typedef pk_complex<double> c128;
