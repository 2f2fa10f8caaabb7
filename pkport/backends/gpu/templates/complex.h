// The complex functions of C's library, which GPUs lack. They are computed in double precision,
// and written in the C of printer/prelude.h.

// x * y, where a zero y wins over an infinite or undefined x.
PK_INLINE double pk_times(double x, double y) { return y == 0 && !pk_isfinite(x) ? ${lib}copysign(1.0, x) * y : x * y; }

// exp(x) * y, also where exp(x) alone would overflow.
static double pk_grown(double x, double y) {
  if (!(x > 700)) return pk_times(${lib}exp(x), y);
  const double root = ${lib}exp(x / 2);
  return pk_times(root, pk_times(root, y));
}

static c128 pk_cexp(c128 z) {
  if (pk_isinf(z.re) && !pk_isfinite(z.im)) return z.re < 0 ? (c128){0, 0} : (c128){z.re, $nan};
  return (c128){pk_grown(z.re, ${lib}cos(z.im)), pk_grown(z.re, ${lib}sin(z.im))};
}

static c128 pk_clog(c128 z) {
  const double large = ${lib}fmax(${lib}fabs(z.re), ${lib}fabs(z.im)), small = ${lib}fmin(${lib}fabs(z.re), ${lib}fabs(z.im));
  const double angle = ${lib}atan2(z.im, z.re), size = ${lib}hypot(z.re, z.im);
  if (size > 0.7 && size < 1.5) {
    // |z|^2 - 1 cancels here, so the squares' rounding errors are carried along.
    const double a = large * large, b = small * small;
    const double rest = ${lib}fma(large, large, -a) + ${lib}fma(small, small, -b);
    return (c128){${lib}log1p(a < 0.5 ? (a - 0.5) + (b - 0.5) + rest : (a - 1) + b + rest) / 2, angle};
  }
  const double scale = large > 1e300 ? 0.5 : large < 1e-300 ? 0x1p60 : 1;
  return (c128){${lib}log(${lib}hypot(z.re * scale, z.im * scale)) - ${lib}log(scale), angle};
}

static c128 pk_csqrt(c128 z) {
  if (pk_isinf(z.im)) return (c128){$inf, z.im};
  if (z.re == 0 && z.im == 0) return (c128){0, z.im};
  const double large = ${lib}fmax(${lib}fabs(z.re), ${lib}fabs(z.im));
  const double scale = large > 1e300 ? 0.5 : large < 1e-300 ? 0x1p60 : 1, square = scale * scale;
  const double root = ${lib}sqrt((${lib}fabs(z.re * square) + ${lib}hypot(z.re * square, z.im * square)) / 2) / scale;
  const double other = ${lib}fabs(z.im) / (2 * root);
  return z.re >= 0 ? (c128){root, ${lib}copysign(other, z.im)} : (c128){other, ${lib}copysign(root, z.im)};
}

template <class T> PK_INLINE PK_Z pk_cpow(PK_Z a, PK_Z b) {
  const c128 logarithm = pk_clog((c128){a.re, a.im});
  const PK_Z exponent = pk_complex_multiply(b, (PK_Z){(T)logarithm.re, (T)logarithm.im});
  const c128 power = pk_cexp((c128){exponent.re, exponent.im});
  return (PK_Z){(T)power.re, (T)power.im};
}

// {cosh(x) * a, sinh(x) * b}
static c128 pk_hyperbolic(double x, double a, double b) {
  if (${lib}fabs(x) > 700) {
    const double root = ${lib}exp(${lib}fabs(x) / 2);
    return (c128){pk_times(root / 2, pk_times(root, a)), pk_times(${lib}copysign(root / 2, x), pk_times(root, b))};
  }
  return (c128){pk_times(${lib}cosh(x), a), x == 0 ? pk_times(b, x) : pk_times(${lib}sinh(x), b)};
}

static c128 pk_ccosh(c128 z) {
  if (pk_isinf(z.re) && !pk_isfinite(z.im)) return (c128){$inf, $nan};
  return pk_hyperbolic(z.re, ${lib}cos(z.im), ${lib}sin(z.im));
}

static c128 pk_csinh(c128 z) {
  if (pk_isinf(z.re) && !pk_isfinite(z.im)) return (c128){$inf, $nan};
  const c128 parts = pk_hyperbolic(z.re, ${lib}sin(z.im), ${lib}cos(z.im));
  return (c128){parts.im, parts.re};
}

static c128 pk_ctanh(c128 z) {
  if (pk_isinf(z.re) && !pk_isfinite(z.im)) return (c128){${lib}copysign(1.0, z.re), ${lib}copysign(0.0, z.im)};
  const double sine = ${lib}sin(z.im), cosine = ${lib}cos(z.im);
  if (${lib}fabs(z.re) > 40 && pk_isfinite(z.im)) {
    return (c128){${lib}copysign(1.0, z.re), 4 * sine * cosine * ${lib}exp(-2 * ${lib}fabs(z.re))};
  }
  const double s = ${lib}sinh(z.re), divisor = s * s + cosine * cosine;
  return (c128){z.re == 0 ? z.re : s * ${lib}cosh(z.re) / divisor, z.im == 0 ? z.im : sine * cosine / divisor};
}

// f(i * z) / i makes a circular function of a hyperbolic one, and the reverse.
PK_INLINE c128 pk_times_i(c128 z) { return (c128){-z.im, z.re}; }
PK_INLINE c128 pk_over_i(c128 z) { return (c128){z.im, -z.re}; }

PK_INLINE c128 pk_ccos(c128 z) { return pk_ccosh(pk_times_i(z)); }

PK_INLINE c128 pk_csin(c128 z) { return pk_over_i(pk_csinh(pk_times_i(z))); }

PK_INLINE c128 pk_ctan(c128 z) { return pk_over_i(pk_ctanh(pk_times_i(z))); }

// So far out that 1 is lost beside z * z.
PK_INLINE bool pk_is_far(c128 z) { return ${lib}fabs(z.re) > 1e9 || ${lib}fabs(z.im) > 1e9; }

// This and its kin use Kahan's products of square roots, which keep the branch cuts and never cancel.
static c128 pk_cacos(c128 z) {
  if (pk_is_far(z)) {
    const c128 w = pk_clog(z);
    return (c128){${lib}fabs(w.im), -${lib}copysign(w.re + ${lib}log(2.0), z.im)};
  }
  if (z.re == 0 && pk_isnan(z.im)) return (c128){${lib}acos(0.0), z.im};
  const c128 a = pk_csqrt((c128){1 - z.re, -z.im}), b = pk_csqrt((c128){1 + z.re, z.im});
  return (c128){2 * ${lib}atan2(a.re, b.re), ${lib}asinh(b.re * a.im - b.im * a.re)};
}

PK_INLINE c128 pk_cacosh(c128 z) {
  const c128 w = pk_cacos(z);
  return (c128){${lib}fabs(w.im), ${lib}copysign(w.re, z.im)};
}

static c128 pk_casin(c128 z) {
  if (pk_is_far(z)) return (c128){${lib}atan2(z.re, ${lib}fabs(z.im)), ${lib}copysign(pk_clog(z).re + ${lib}log(2.0), z.im)};
  if (z.re == 0 && pk_isnan(z.im)) return z;
  const c128 a = pk_csqrt((c128){1 - z.re, -z.im}), b = pk_csqrt((c128){1 + z.re, z.im});
  return (c128){${lib}atan2(z.re, a.re * b.re - a.im * b.im), ${lib}asinh(a.re * b.im - a.im * b.re)};
}

PK_INLINE c128 pk_casinh(c128 z) { return pk_over_i(pk_casin(pk_times_i(z))); }

static c128 pk_catanh(c128 z) {
  const double x = ${lib}fabs(z.re), y = z.im, quarter_turn = ${lib}copysign(${lib}acos(0.0), y);
  if (pk_is_far(z)) {
    const double size = ${lib}hypot(x / 2, y / 2), re = pk_isinf(size) ? 0 : x / size / size / 4;
    return (c128){${lib}copysign(re, z.re), pk_isnan(y) ? y : pk_isinf(size) ? quarter_turn : quarter_turn - y / size / size / 4};
  }
  if (x == 0 && pk_isnan(y)) return z;
  const double re = x == 1 && ${lib}fabs(y) < 1e-100 ? (${lib}log(2.0) - ${lib}log(${lib}fabs(y))) / 2
                                                  : ${lib}log1p(4 * x / ((1 - x) * (1 - x) + y * y)) / 4;
  return (c128){${lib}copysign(re, z.re), y == 0 && x == 1 ? y : ${lib}atan2(2 * y, (1 - x) * (1 + x) - y * y) / 2};
}

PK_INLINE c128 pk_catan(c128 z) { return pk_over_i(pk_catanh(pk_times_i(z))); }
