// The CPU's sections of the prelude, for scalar code. The core's side is bindings/abi.hpp.

//: pk_context
// The first two return nonzero when the kernel must stop.
struct pk_context {
  int (*poll)(pk_context*);
  int (*report)(pk_context*, int message, const void* values, int words);
  void* (*memory)(pk_context*, int slot, i64 bytes);  // the thread's own; null if there is none
  bool is_large;
  unsigned own_bins;
  i64 row_begin, row_end, next_turn;
  void* (*observe)(pk_context*, const void* element, i64 item, int site);  // in a dry run
};

//: PK_UNLIKELY
#define PK_UNLIKELY(condition) __builtin_expect(!!(condition), 0)

//: PK_INLINE
#define PK_INLINE static inline __attribute__((always_inline))

//: pk_report
__attribute__((cold, noinline)) static int pk_report(pk_context* context, int message,
                                                     const void* values, int words) {
  return context->report(context, message, values, words);
}

//: pk_poll
__attribute__((cold, noinline)) static int pk_poll(pk_context* context) {
  return context->poll(context);
}

//: PK_WRAPPING
// Marks an operand whose operation may overflow. Here -fwrapv sees to that.
#define PK_WRAPPING(T, x) (x)

//: pk_bit_count
template <class T> PK_INLINE u8 pk_bit_count(T x) {
  return __builtin_popcountl(x < 0 ? -(u64)x : (u64)x);
}

//: pk_wrapped
// The same, for what is likely to be a periodic index, which seldom needs a division.
PK_INLINE i64 pk_wrapped(i64 a, i64 b) {
  const u64 period = b < 0 ? 0 : b;
  if (!PK_UNLIKELY((u64)a >= period)) return a;
  return a >= 0 && a - period < period ? a - b : pk_int_remainder(a, b);
}

//: PK_BUILTIN
#define PK_BUILTIN_1(T, f, name) PK_INLINE T pk_##name(T x) { return __builtin_##name##f(x); }
#define PK_BUILTIN_2(T, f, name) \
  PK_INLINE T pk_##name(T x, T y) { return __builtin_##name##f(x, y); }
#define PK_BUILTIN_3(T, f, name) \
  PK_INLINE T pk_##name(T x, T y, T z) { return __builtin_##name##f(x, y, z); }
#define PK_BUILTIN(arity, name) PK_FOR_FLOATS(PK_BUILTIN_##arity, name)

//: pk_j0 pk_j0f pk_j1 pk_j1f
extern "C" double pk_j0(double) asm("j0"), pk_j1(double) asm("j1");
extern "C" float pk_j0f(float) asm("j0f"), pk_j1f(float) asm("j1f");

//: pk_to_c pk_from_c
#define PK_C_COMPLEX(T, f, unused)                          \
  PK_INLINE _Complex T pk_to_c(pk_complex<T> z) {           \
    _Complex T result;                                      \
    __real__ result = z.re;                                 \
    __imag__ result = z.im;                                 \
    return result;                                          \
  }                                                         \
  PK_INLINE pk_complex<T> pk_from_c(_Complex T z) { return {__real__ z, __imag__ z}; }
PK_FOR_FLOATS(PK_C_COMPLEX, )

//: pk_cpow
PK_INLINE c64 pk_cpow(c64 a, c64 b) { return pk_from_c(__builtin_cpowf(pk_to_c(a), pk_to_c(b))); }
PK_INLINE c128 pk_cpow(c128 a, c128 b) { return pk_from_c(__builtin_cpow(pk_to_c(a), pk_to_c(b))); }

//: pk_atomic
// Replaces *place with update(*place), and returns what it held.
template <int order, class T, class Update> PK_INLINE T pk_atomic(T* place, Update update) {
  T old, changed;
  __atomic_load(place, &old, __ATOMIC_RELAXED);
  do {
    changed = update(old);
  } while (!__atomic_compare_exchange(place, &old, &changed, true, order, __ATOMIC_RELAXED));
  return old;
}

//: pk_atomic_if_changed
template <int order, class T, class Update> PK_INLINE T pk_atomic_if_changed(T* place, Update update) {
  T old, changed;
  __atomic_load(place, &old, __ATOMIC_RELAXED);
  do {
    changed = update(old);
    if (!__builtin_memcmp(&old, &changed, sizeof(T))) break;
  } while (!__atomic_compare_exchange(place, &old, &changed, true, order, __ATOMIC_RELAXED));
  return old;
}

//: pk_observe
PK_INLINE i64 pk_observe(pk_context* context, const void* element, i64 item, int site) {
  return (i64)context->observe(context, element, item, site);
}
