// OpenCL's part of the prelude, in the C of printer/prelude.h.

#define PK_INLINE static inline __attribute__((always_inline))

// PoCL can give wrong results for a divergent loop in the very function that has a barrier. So the
// code between barriers is in functions, which stay out of line there.
#ifdef PK_IS_POCL
#define PK_STEP static __attribute__((noinline))
#define PK_RESTRICT restrict
#else
#define PK_STEP PK_INLINE
#define PK_RESTRICT
#endif

// `x`, hidden from PoCL's optimiser behind the zeros at the top of `site`. That would take a math
// function of a huge or undefined constant for undefined behaviour, and delete the kernel.
template <class T> PK_INLINE T pk_hidden(T x, i64 site) {
#ifdef PK_IS_POCL
  union { T number; u64 word; } both = {.word = 0};
  both.number = x;
  both.word ^= site >> 32;
  return both.number;
#else
  return x;
#endif
}

template <class T> PK_INLINE PK_Z pk_complex_hidden(PK_Z z, i64 site) {
  return (PK_Z){pk_hidden(z.re, site), pk_hidden(z.im, site)};
}

// Intel's compiler turns a float made an integer and a float again into trunc, which takes -0.5 to -0.0.
template <class T> PK_INLINE T pk_truncated(T x, i64 site) { return x ^ (T)(site >> 32); }

#define PK_ELEMENT(T) T

// Signed overflow is undefined here, so integers are computed as unsigned ones.
#define PK_WRAPPING(T, x) PK_WRAP_##T(x)
#define PK_WRAP_i8(x) ((u32)(x))
#define PK_WRAP_u8(x) ((u32)(x))
#define PK_WRAP_i16(x) ((u32)(x))
#define PK_WRAP_u16(x) ((u32)(x))
#define PK_WRAP_i32(x) ((u32)(x))
#define PK_WRAP_u32(x) (x)
#define PK_WRAP_i64(x) ((u64)(x))
#define PK_WRAP_u64(x) (x)
#define PK_WRAP_float(x) (x)
#define PK_WRAP_double(x) (x)

#define pk_nan() as_float(0x7fc00000)

#define pk_low(x) ((u32)(x))

template <class T> PK_INLINE u8 pk_bit_count(T x) { return popcount(x < 0 ? -(u64)x : (u64)x); }

typedef struct { float re, im; } c64;

typedef struct { double re, im; } c128;

// Where the device may round a float's quotient or root wrongly, a double's rounds to the right one.
#define PK_EXACT(T) PK_EXACT_##T
#define PK_EXACT_double double
#ifndef PK_EXACT_float
#define PK_EXACT_float float
#endif

#define pk_product(a, b) ((a) * (b))

template <class T> PK_INLINE T pk_divide(T a, T b) { return (PK_EXACT(T))a / b; }

template <class T> PK_INLINE T pk_sqrt(T x) { return sqrt((PK_EXACT(T))x); }

#define pk_fabs fabs

#define pk_rint rint

#define pk_floor floor

#define pk_ceil ceil

#define pk_trunc trunc

#define pk_copysign copysign

#define pk_hypot hypot

#define pk_fmod fmod

#define pk_fma fma

// The float nearest to the double with these bits. A kernel that only narrows its Python floats so
// runs on a device with no doubles.
PK_INLINE float pk_narrowed(u64 bits) {
  const int exponent = (int)(bits >> 52 & 0x7ff) - 1023, kept_exponent = max(exponent, -126);
  const int dropped = min(29 + kept_exponent - exponent, 54);
  const u64 fraction = bits & 0xfffffffffffffUL, mantissa = fraction | 1UL << 52;
  const u32 rounded = (mantissa + (1UL << (dropped - 1)) - 1 + (mantissa >> dropped & 1)) >> dropped;
  const u32 size = exponent <= 127 ? ((u32)(kept_exponent + 126) << 23) + rounded
                   : exponent == 1024 && fraction ? 0x7fc00000 : 0x7f800000;
  return as_float((u32)(bits >> 63) << 31 | size);
}

// Bessel's function of order 0 or 1, which OpenCL lacks.
static double pk_bessel(int order, double x) {
  const double size = fabs(x);
  if (size < 25) {
    // Bessel's integral. Its integrand is periodic, so the midpoint rule converges exponentially.
    double sum = 0;
    for (int k = 0; k < 16; ++k) {
      const double sine = sinpi((k + 0.5) / 32);
      sum += order ? sine * sin(x * sine) : cos(x * sine);
    }
    return sum / 16;
  }
  if (isinf(x)) return 0;
  // Hankel's asymptotic series, whose terms go to p and q in turn.
  double p = 1, q = 0, term = 1;
  for (int k = 1; k <= 24; ++k) {
    term *= (4 * order - (2 * k - 1) * (2 * k - 1)) / (8 * k * size) * (k % 2 ? 1 : -1);
    if (k % 2) q += term; else p += term;
  }
  const double sum = sin(size) + cos(size), difference = sin(size) - cos(size);
  const double wave = order ? sign(x) * (p * difference + q * sum) : p * sum - q * difference;
  return wave / (sqrt(M_PI) * sqrt(size));
}

template <class T> PK_INLINE T pk_j0(T x) { return pk_bessel(0, x); }

template <class T> PK_INLINE T pk_j1(T x) { return pk_bessel(1, x); }

// One for each device. The host's side is `_STATUS` in work_queue.py.
typedef struct pk_status {
  u32 faulted, words_printed;
  i64 result[32];  // of the latest reduction or scan
  i64 fault[509];
} pk_status;

PK_INLINE __global i64* pk_record(__global i64* record, i64 site, int message, int words) {
  record[0] = site + 1;
  record[1] = message;
  record[2] = words;
  return record + 3;
}

// Where the first fault puts its values; null for any later one.
PK_INLINE __global i64* pk_fault(__global pk_status* state, i64 site, int message, int words) {
  return atomic_xchg(&state->faulted, 1) ? 0 : pk_record(state->fault, site, message, words);
}

// Where a print puts its values; null if there is no room. A zero then follows the last record.
#define PK_PRINT_WORDS (1 << 20)
PK_INLINE __global i64* pk_print(__global pk_status* state, __global i64* prints, i64 site, int message, int words) {
  if (atomic_or(&state->words_printed, 0) > PK_PRINT_WORDS) return 0;
  const u32 start = atomic_add(&state->words_printed, 3 + words);
  if (start + 3 + words <= PK_PRINT_WORDS) return pk_record(prints + start, site, message, words);
  if (start <= PK_PRINT_WORDS) prints[start] = 0;
  return 0;
}

// `cancel` is the host's memory, which it sets after Ctrl-C.
PK_INLINE bool pk_must_stop(__global pk_status* state, volatile __global const u32* cancel, i64 site) {
  if (*cancel) pk_fault(state, site, -1, 0);
  return *(volatile __global u32*)&state->faulted;
}

#define pk_barrier() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)

#define pk_fence() mem_fence(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)

// What a team's work-items can be doing when they vote. Two votes for each bit of a barrier's number
// follow these.
enum pk_vote { pk_has_faulted, pk_is_done, pk_waits_for_lanes, pk_waits_for_team, pk_first_bit };

PK_INLINE float pk_from_float16(u16 x) { return vload_half(0, (const __private half*)&x); }

PK_INLINE u16 pk_to_float16(float x) {
  u16 bits;
  vstore_half_rte(x, 0, (__private half*)&bits);
  return bits;
}
