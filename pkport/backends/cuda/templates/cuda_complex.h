// The complex functions of C's library, which CUDA lacks. They are computed in double precision.

template <class T> PK_INLINE c128 pk_to_c(pk_complex<T> z) { return {z.re, z.im}; }

template <class Z> PK_INLINE Z pk_from_c(c128 z) { return pk_convert<Z>(z); }

// x * y, where a zero y wins over an infinite or undefined x.
PK_INLINE double pk_times(double x, double y) { return y == 0 && !pk_isfinite(x) ? ::copysign(1.0, x) * y : x * y; }

// exp(x) * y, also where exp(x) alone would overflow.
static __device__ double pk_grown(double x, double y) {
  if (!(x > 700)) return pk_times(::exp(x), y);
  const double root = ::exp(x / 2);
  return pk_times(root, pk_times(root, y));
}

static __device__ c128 pk_cexp(c128 z) {
  if (pk_isinf(z.re) && !pk_isfinite(z.im)) return z.re < 0 ? c128{0, 0} : c128{z.re, pk_nan()};
  return {pk_grown(z.re, ::cos(z.im)), pk_grown(z.re, ::sin(z.im))};
}

static __device__ c128 pk_clog(c128 z) {
  const double large = ::fmax(::fabs(z.re), ::fabs(z.im)), small = ::fmin(::fabs(z.re), ::fabs(z.im));
  const double angle = ::atan2(z.im, z.re), size = ::hypot(z.re, z.im);
  if (size > 0.7 && size < 1.5) {
    // |z|^2 - 1 cancels here, so the squares' rounding errors are carried along.
    const double a = large * large, b = small * small;
    const double rest = ::fma(large, large, -a) + ::fma(small, small, -b);
    return {::log1p(a < 0.5 ? (a - 0.5) + (b - 0.5) + rest : (a - 1) + b + rest) / 2, angle};
  }
  const double scale = large > 1e300 ? 0.5 : large < 1e-300 ? 0x1p60 : 1;
  return {::log(::hypot(z.re * scale, z.im * scale)) - ::log(scale), angle};
}

static __device__ c128 pk_csqrt(c128 z) {
  if (pk_isinf(z.im)) return {pk_inf(), z.im};
  if (z.re == 0 && z.im == 0) return {0, z.im};
  const double large = ::fmax(::fabs(z.re), ::fabs(z.im));
  const double scale = large > 1e300 ? 0.5 : large < 1e-300 ? 0x1p60 : 1, square = scale * scale;
  const double root = ::sqrt((::fabs(z.re * square) + ::hypot(z.re * square, z.im * square)) / 2) / scale;
  const double other = ::fabs(z.im) / (2 * root);
  return z.re >= 0 ? c128{root, ::copysign(other, z.im)} : c128{other, ::copysign(root, z.im)};
}

template <class Z> PK_INLINE Z pk_cpow(Z a, Z b) {
  return pk_from_c<Z>(pk_cexp(pk_to_c(b * pk_from_c<Z>(pk_clog(pk_to_c(a))))));
}

// {cosh(x) * a, sinh(x) * b}
static __device__ c128 pk_hyperbolic(double x, double a, double b) {
  if (::fabs(x) > 700) {
    const double root = ::exp(::fabs(x) / 2);
    return {pk_times(root / 2, pk_times(root, a)), pk_times(::copysign(root / 2, x), pk_times(root, b))};
  }
  return {pk_times(::cosh(x), a), x == 0 ? pk_times(b, x) : pk_times(::sinh(x), b)};
}

static __device__ c128 pk_ccosh(c128 z) {
  if (pk_isinf(z.re) && !pk_isfinite(z.im)) return {pk_inf(), pk_nan()};
  return pk_hyperbolic(z.re, ::cos(z.im), ::sin(z.im));
}

static __device__ c128 pk_csinh(c128 z) {
  if (pk_isinf(z.re) && !pk_isfinite(z.im)) return {pk_inf(), pk_nan()};
  const c128 parts = pk_hyperbolic(z.re, ::sin(z.im), ::cos(z.im));
  return {parts.im, parts.re};
}

static __device__ c128 pk_ctanh(c128 z) {
  if (pk_isinf(z.re) && !pk_isfinite(z.im)) return {::copysign(1.0, z.re), ::copysign(0.0, z.im)};
  const double sine = ::sin(z.im), cosine = ::cos(z.im);
  if (::fabs(z.re) > 40 && pk_isfinite(z.im)) {
    return {::copysign(1.0, z.re), 4 * sine * cosine * ::exp(-2 * ::fabs(z.re))};
  }
  const double s = ::sinh(z.re), divisor = s * s + cosine * cosine;
  return {z.re == 0 ? z.re : s * ::cosh(z.re) / divisor, z.im == 0 ? z.im : sine * cosine / divisor};
}

// f(i * z) / i, which makes a circular function of a hyperbolic one, and the reverse.
template <class F> PK_INLINE c128 pk_turned(F f, c128 z) {
  const c128 w = f(c128{-z.im, z.re});
  return {w.im, -w.re};
}

PK_INLINE c128 pk_ccos(c128 z) { return pk_ccosh({-z.im, z.re}); }

PK_INLINE c128 pk_csin(c128 z) { return pk_turned([](c128 w) { return pk_csinh(w); }, z); }

PK_INLINE c128 pk_ctan(c128 z) { return pk_turned([](c128 w) { return pk_ctanh(w); }, z); }

// So far out that 1 is lost beside z * z.
PK_INLINE bool pk_is_far(c128 z) { return ::fabs(z.re) > 1e9 || ::fabs(z.im) > 1e9; }

// This and its kin use Kahan's products of square roots, which keep the branch cuts and never cancel.
static __device__ c128 pk_cacos(c128 z) {
  if (pk_is_far(z)) {
    const c128 w = pk_clog(z);
    return {::fabs(w.im), -::copysign(w.re + ::log(2.0), z.im)};
  }
  if (z.re == 0 && pk_isnan(z.im)) return {::acos(0.0), z.im};
  const c128 a = pk_csqrt({1 - z.re, -z.im}), b = pk_csqrt({1 + z.re, z.im});
  return {2 * ::atan2(a.re, b.re), ::asinh(b.re * a.im - b.im * a.re)};
}

PK_INLINE c128 pk_cacosh(c128 z) {
  const c128 w = pk_cacos(z);
  return {::fabs(w.im), ::copysign(w.re, z.im)};
}

static __device__ c128 pk_casin(c128 z) {
  if (pk_is_far(z)) return {::atan2(z.re, ::fabs(z.im)), ::copysign(pk_clog(z).re + ::log(2.0), z.im)};
  if (z.re == 0 && pk_isnan(z.im)) return z;
  const c128 a = pk_csqrt({1 - z.re, -z.im}), b = pk_csqrt({1 + z.re, z.im});
  return {::atan2(z.re, a.re * b.re - a.im * b.im), ::asinh(a.re * b.im - a.im * b.re)};
}

PK_INLINE c128 pk_casinh(c128 z) { return pk_turned([](c128 w) { return pk_casin(w); }, z); }

static __device__ c128 pk_catanh(c128 z) {
  const double x = ::fabs(z.re), y = z.im, quarter_turn = ::copysign(::acos(0.0), y);
  if (pk_is_far(z)) {
    const double size = ::hypot(x / 2, y / 2), re = pk_isinf(size) ? 0 : x / size / size / 4;
    return {::copysign(re, z.re), pk_isnan(y) ? y : pk_isinf(size) ? quarter_turn : quarter_turn - y / size / size / 4};
  }
  if (x == 0 && pk_isnan(y)) return z;
  const double re = x == 1 && ::fabs(y) < 1e-100 ? (::log(2.0) - ::log(::fabs(y))) / 2
                                                  : ::log1p(4 * x / ((1 - x) * (1 - x) + y * y)) / 4;
  return {::copysign(re, z.re), y == 0 && x == 1 ? y : ::atan2(2 * y, (1 - x) * (1 + x) - y * y) / 2};
}

PK_INLINE c128 pk_catan(c128 z) { return pk_turned([](c128 w) { return pk_catanh(w); }, z); }
