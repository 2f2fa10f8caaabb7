// The CPU's part of the prelude, for scalar code. The core's side is bindings/abi.hpp.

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

#define PK_INLINE static inline __attribute__((always_inline))

__attribute__((cold, noinline)) static int pk_report(pk_context* context, int message,
                                                     const void* values, int words) {
  return context->report(context, message, values, words);
}

__attribute__((cold, noinline)) static int pk_poll(pk_context* context) {
  return context->poll(context);
}

// The core may merge and reset private bins in a poll, so no register may hold a counter across it.
template <class... T> PK_INLINE int pk_poll_showing(pk_context* context, T*... counters) {
  const void* const places[] = {counters...};
  asm volatile("" : : "r"(places) : "memory");
  const int must_stop = pk_poll(context);
  asm volatile("" : : "r"(places) : "memory");
  return must_stop;
}

// Marks an operand whose operation may overflow. Here -fwrapv sees to that.
#define PK_WRAPPING(T, x) (x)

template <class T> PK_INLINE u8 pk_bit_count(T x) {
  return __builtin_popcountl(x < 0 ? -(u64)x : (u64)x);
}

// pk_int_remainder, for what is likely to be a periodic index, which seldom needs a division.
PK_INLINE i64 pk_wrapped(i64 a, i64 b) {
  const u64 period = b < 0 ? 0 : b;
  if (!PK_UNLIKELY((u64)a >= period)) return a;
  return a >= 0 && a - period < period ? a - b : pk_int_remainder(a, b);
}

// In double precision, since macOS has no j0f or j1f.
extern "C" double j0(double), j1(double);
template <class T> PK_INLINE T pk_j0(T x) { return j0(x); }
template <class T> PK_INLINE T pk_j1(T x) { return j1(x); }

PK_INLINE _Complex float pk_to_c(c64 z) { return {z.re, z.im}; }
PK_INLINE _Complex double pk_to_c(c128 z) { return {z.re, z.im}; }
PK_INLINE c64 pk_from_c(_Complex float z) { return {__real__ z, __imag__ z}; }
PK_INLINE c128 pk_from_c(_Complex double z) { return {__real__ z, __imag__ z}; }

PK_INLINE c64 pk_cpow(c64 a, c64 b) { return pk_from_c(__builtin_cpowf(pk_to_c(a), pk_to_c(b))); }
PK_INLINE c128 pk_cpow(c128 a, c128 b) { return pk_from_c(__builtin_cpow(pk_to_c(a), pk_to_c(b))); }

// Replaces *place with update(*place), and returns what it held.
template <int order, bool skips_same, class T, class Update> PK_INLINE T pk_atomic(T* place, Update update) {
  T old, changed;
  constexpr int on_reading = order == __ATOMIC_RELAXED ? order : __ATOMIC_ACQUIRE;
  __atomic_load(place, &old, on_reading);
  do {
    changed = update(old);
    if (skips_same && !__builtin_memcmp(&old, &changed, sizeof(T))) break;
  } while (!__atomic_compare_exchange(place, &old, &changed, true, order, on_reading));
  return old;
}

PK_INLINE i64 pk_observe(pk_context* context, const void* element, i64 item, int site) {
  return (i64)context->observe(context, element, item, site);
}

template <class T> struct __attribute__((packed, may_alias)) pk_unaligned { T value; };

// pk_atomic, for an element that may straddle two cache lines.
static struct { alignas(64) bool is_held; } pk_locks[64];
template <class T, class Update> PK_INLINE T pk_locked(void* place, Update update) {
  bool* const lock = &pk_locks[(u64)place / sizeof(T) % 64].is_held;
  while (__atomic_test_and_set(lock, __ATOMIC_ACQUIRE)) {}
  const T old = ((pk_unaligned<T>*)place)->value;
  ((pk_unaligned<T>*)place)->value = update(old);
  __atomic_clear(lock, __ATOMIC_RELEASE);
  return old;
}
