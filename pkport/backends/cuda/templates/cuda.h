// CUDA's part of the prelude.

#define PK_INLINE static __device__ __forceinline__

template <class T> PK_INLINE u8 pk_bit_count(T x) {
  return __popcll(x < 0 ? -(u64)x : (u64)x);
}

PK_INLINE double pk_inf() { return __longlong_as_double(0x7ff0000000000000); }
PK_INLINE float pk_inff() { return __int_as_float(0x7f800000); }
PK_INLINE double pk_nan() { return __longlong_as_double(0x7ff8000000000000); }
PK_INLINE float pk_nanf() { return __int_as_float(0x7fc00000); }

// Signed overflow is undefined here, so integers are computed as unsigned ones.
template <class T> struct pk_wrapping { typedef T type; };
template <> struct pk_wrapping<i64> { typedef u64 type; };
template <> struct pk_wrapping<i32> { typedef u32 type; };
template <> struct pk_wrapping<i16> { typedef u32 type; };
template <> struct pk_wrapping<u16> { typedef u32 type; };
template <> struct pk_wrapping<i8> { typedef u32 type; };
#define PK_WRAPPING(T, x) ((typename pk_wrapping<T>::type)(x))

// Opaque, or the optimiser would widen the arithmetic around it to 64 bits again.
PK_INLINE u32 pk_low(i64 x) {
  u32 low;
  asm("cvt.u32.u64 %0, %1;" : "=r"(low) : "l"(x));
  return low;
}

template <class T> PK_INLINE T pk_from_words(i64 first, i64 second = 0) {
  const i64 words[] = {first, second};
  T value;
  memcpy(&value, words, sizeof value);
  return value;
}

// In host memory. The host's side is `Mailbox` in bindings/cuda/device.hpp.
struct pk_mailbox {
  volatile i64 attention, cancel, lost_prints;
  i64 fault[509];
};

// In device memory, one for each device.
struct pk_status {
  u32 faulted;
  unsigned long long words_printed;
  pk_mailbox* mailbox;
  i64* prints;
};

PK_INLINE i64* pk_record(i64* record, i64 site, int message, int words) {
  record[0] = site + 1;
  record[1] = message;
  record[2] = words;
  return record + 3;
}

// Where the first fault puts its values; null for any later one. A trap would poison the context.
PK_INLINE i64* pk_fault(pk_status* state, i64 site, int message, int words) {
  if (*(volatile u32*)&state->faulted) return nullptr;
  // The host must be able to see this before any kernel skips its work.
  state->mailbox->attention = 1;
  __threadfence_system();
  if (atomicExch(&state->faulted, 1)) return nullptr;
  return pk_record(state->mailbox->fault, site, message, words);
}

#define PK_PRINT_WORDS (1 << 20)
PK_INLINE i64* pk_print(pk_status* state, i64 site, int message, int words) {
  const u64 start = atomicAdd(&state->words_printed, 3 + words);
  if (start == 0) state->mailbox->attention = 1;
  if (start + 3 + words <= PK_PRINT_WORDS) return pk_record(state->prints + start, site, message, words);
  if (start <= PK_PRINT_WORDS) state->mailbox->lost_prints = 1;
  return nullptr;
}

PK_INLINE bool pk_must_stop(pk_status* state, i64 site) {
  // Reading host memory is slow, so one thread of those that are here does it for all.
  const u32 lane = pk_thread() % 32;
  if (__ffs(__activemask()) == lane + 1 && state->mailbox->cancel) pk_fault(state, site, -1, 0);
  return *(volatile u32*)&state->faulted;
}

// A thread's neighbouring elements: one wide access where they are aligned and all there.
template <class T, int width> struct alignas(sizeof(T) * width) pk_pack {
  T at[width];

  static __device__ __forceinline__ bool fits(const T* at) { return (u64)at % sizeof(pk_pack) == 0; }

  __device__ __forceinline__ void load(const T* from, int count, bool is_whole) {
    if (is_whole) {
      *this = *(const pk_pack*)from;
    } else {
#pragma unroll
      for (int k = 0; k < width; ++k) if (k < count) at[k] = from[k];
    }
  }

  __device__ __forceinline__ void store(T* to, int count, bool is_whole) const {
    if (is_whole) {
      *(pk_pack*)to = *this;
    } else {
#pragma unroll
      for (int k = 0; k < width; ++k) if (k < count) to[k] = at[k];
    }
  }
};

// Applies a warp shuffle to each 32 bits of a value.
template <class T, class Shuffle> PK_INLINE T pk_shuffled(T value, Shuffle shuffle) {
  u32 parts[(sizeof(T) + 3) / 4] = {};
  memcpy(parts, &value, sizeof value);
#pragma unroll
  for (u32& part : parts) part = shuffle(part);
  memcpy(&value, parts, sizeof value);
  return value;
}

// A value that another block wrote, which this multiprocessor's cache must not answer for.
template <class T> struct pk_slot {
  volatile i64 words[sizeof(T) / 8];

  __device__ __forceinline__ T get() const {
    i64 bits[sizeof(T) / 8];
#pragma unroll
    for (int k = 0; k < sizeof(T) / 8; ++k) bits[k] = words[k];
    T value;
    memcpy(&value, bits, sizeof value);
    return value;
  }

  __device__ __forceinline__ void set(T value) {
    i64 bits[sizeof(T) / 8];
    memcpy(bits, &value, sizeof value);
#pragma unroll
    for (int k = 0; k < sizeof(T) / 8; ++k) words[k] = bits[k];
    __threadfence();
  }
};

PK_INLINE int pk_thread() { return threadIdx.y * blockDim.x + threadIdx.x; }

// The join of `count` neighbouring lanes' values, in their order, in the first. `own` counts from it.
template <class T, class Join>
PK_INLINE T pk_reduce_lanes(T value, u32 mask, int own, int count, Join join) {
#pragma unroll 1
  for (int gap = 1; gap < count; gap *= 2) {
    const T later = pk_shuffled(value, [=](u32 x) { return __shfl_down_sync(mask, x, gap); });
    if (own + gap < count) value = join(value, later);
  }
  return value;
}

// The join of a block's values, in their order, in its first thread.
template <class T, class Join> PK_INLINE T pk_reduce_block(T value, Join join) {
  __shared__ T of_warp[32];
  const int thread = pk_thread(), threads = blockDim.x * blockDim.y;
  const int count = pk_min(32, threads - thread / 32 * 32);
  value = pk_reduce_lanes(value, ~0u >> (32 - count), thread % 32, count, join);
  if (thread % 32 == 0) of_warp[thread / 32] = value;
  __syncthreads();
#pragma unroll 1
  for (int warp = 1; thread == 0 && warp * 32 < threads; ++warp) value = join(value, of_warp[warp]);
  return value;
}

// Whichever block finishes last joins all the blocks' totals, always in their order.
template <class T, class Join, class Finish>
PK_INLINE void pk_reduce_grid(T value, T identity, char* workspace, Join join, Finish finish) {
  const u32 thread = pk_thread(), threads = blockDim.x * blockDim.y, blocks = gridDim.x * gridDim.y;
  pk_slot<T>* totals = (pk_slot<T>*)(workspace + 16);
#pragma unroll 1
  for (bool is_whole = blocks == 1;; is_whole = true) {
    value = pk_reduce_block(value, join);
    if (is_whole) break;
    bool is_last = false;
    if (thread == 0) {
      totals[blockIdx.y * gridDim.x + blockIdx.x].set(value);
      is_last = atomicInc((u32*)workspace, blocks - 1) == blocks - 1;  // and back to zero
    }
    if (!__syncthreads_or(is_last)) return;
    __threadfence();
    value = identity;
    const u32 share = (blocks + threads - 1) / threads, end = pk_min(blocks, (thread + 1) * share);
#pragma unroll 1
    for (u32 block = thread * share; block < end; ++block) value = join(value, totals[block].get());
  }
  if (thread == 0) finish(value);
}

// A barrier that threads may come to from different places. Returns whether any came with `flag`.
PK_INLINE bool pk_team_vote(bool flag) {
  u32 any;
  asm volatile(
      "{ .reg .pred p, q; setp.ne.u32 p, %1, 0; barrier.red.or.pred q, 0, p; selp.u32 %0, 1, 0, q; }"
      : "=r"(any) : "r"(u32(flag)) : "memory");
  return any;
}

#define PK_LEFT_BARRIER 2

// Whether all of the team's threads are at barrier `number`, which has `bits` that could differ.
PK_INLINE bool pk_all_come(int number, int bits) {
  if (pk_team_vote(false)) return false;
  for (int bit = 0; bit < bits; ++bit) {
    const bool some = pk_team_vote(number >> bit & 1);
    if (pk_team_vote(~number >> bit & 1) && some) return false;
  }
  return true;
}

PK_INLINE u32 pk_own_lanes() { return ~0u >> (32 - blockDim.x) << (pk_thread() % 32 - threadIdx.x); }

PK_INLINE bool pk_any_own_lane(bool flag) {
  __syncwarp(pk_own_lanes());
  return __any_sync(pk_own_lanes(), flag);
}

template <class T, class Join> PK_INLINE T pk_combine_vector(T value, T, Join join) {
  const u32 mask = pk_own_lanes();
  value = pk_reduce_lanes(value, mask, threadIdx.x, blockDim.x, join);
  return pk_shuffled(value, [=](u32 x) { return __shfl_sync(mask, x, __ffs(mask) - 1); });
}

// A thread's lanes all hold the same value, so only the first one's counts.
template <class T, class Join> PK_INLINE T pk_combine_thread(T value, T identity, Join join) {
  __shared__ T total;
  value = pk_reduce_block(threadIdx.x ? identity : value, join);
  if (pk_thread() == 0) total = value;
  __syncthreads();
  return total;
}

PK_INLINE i32 pk_warp_lane() { return threadIdx.x % 32; }

PK_INLINE bool pk_warp_all(bool flag) { return __all_sync(~0u, flag); }

PK_INLINE i64 pk_warp_first(i64 value) { return __shfl_sync(~0u, (long long)value, 0); }

// The length of the warp's rows, if all its lanes are here, their rows are safe to load and lie end
// to end, and that length is from `least` to `most`. Otherwise 0.
PK_INLINE i32 pk_warp_span(i64 begin, i64 length, bool is_safe, i32 least, i32 most) {
  if (__activemask() != ~0u) return 0;
  const i64 end = pk_add(begin, length), next = __shfl_down_sync(~0u, (long long)begin, 1);
  const bool is_joined = next == end || pk_warp_lane() == 31;
  if (!pk_warp_all(is_safe && is_joined && u64(length) <= most)) return 0;
  const i32 span = __shfl_sync(~0u, u32(end), 31) - __shfl_sync(~0u, u32(begin), 0);
  return least <= span && span <= most ? span : 0;
}

// Tiles go to blocks as they start, so a block only ever waits for ones that are running.
PK_INLINE u32 pk_next_tile(char* workspace) {
  __shared__ u32 tile;
  if (threadIdx.x == 0) tile = atomicAdd((u32*)(workspace + 8), 1);
  __syncthreads();
  return tile;
}

// The total of a tile, or of a group of tiles. Each word holds 32 bits of it beside a tag that says
// that they have been set, so neither side needs a fence.
template <class T> struct pk_scan_node {
  enum { parts = sizeof(T) / 4 };
  volatile u64 words[parts];

  __device__ __forceinline__ void set(T value) {
    u32 bits[parts];
    memcpy(bits, &value, sizeof value);
#pragma unroll
    for (int k = 0; k < parts; ++k) words[k] = u64(1) << 32 | bits[k];
  }

  __device__ __forceinline__ T wait() const {
    u32 bits[parts], is_set;
    do {
      is_set = 1;
#pragma unroll
      for (int k = 0; k < parts; ++k) {
        const u64 word = words[k];
        bits[k] = word;
        is_set &= word >> 32;
      }
    } while (!is_set);
    T value;
    memcpy(&value, bits, sizeof value);
    return value;
  }
};

// The total before this tile, in the block's first thread, which also brings the tile's `own`.
// Tiles are the leaves of a tree whose nodes have 32 children, stored level by level. At each level,
// a warp joins the earlier siblings of the tile's ancestor. So the tile's number alone decides the
// additions, and no chain of waiting tiles is longer than the tree is high.
template <class T, class Join>
PK_INLINE T pk_look_back(T own, T identity, T initial, u32 tile, pk_scan_node<T>* nodes, Join join) {
  __shared__ T of_level[7], of_ancestor;
  const u32 lane = threadIdx.x % 32, warp = threadIdx.x / 32, warps = blockDim.x / 32;
  if (threadIdx.x == 0) nodes[tile].set(of_ancestor = own);
  int level = 0;
  bool is_last = true;  // of the tiles under the parent, whose total it must therefore set
#pragma unroll 1
  for (u32 first = 0, node = tile, count = gridDim.x; node; ++level, first += count, node /= 32, count /= 32) {
    const u32 siblings = node % 32;
    is_last &= siblings == 31;
    if (warp != (is_last ? 0 : level & (warps - 1))) continue;
    T earlier = lane < siblings ? nodes[first + node - siblings + lane].wait() : identity;
    earlier = pk_reduce_lanes(earlier, ~0u, lane, siblings, join);
    if (lane == 0) of_level[level] = earlier;
    if (lane == 0 && is_last) nodes[first + count + node / 32].set(of_ancestor = join(earlier, of_ancestor));
  }
  __syncthreads();
  T before = initial;
#pragma unroll 1
  while (threadIdx.x == 0 && level--) before = join(before, of_level[level]);
  return before;
}

// Turns each entry of `sums` into the total before it within its warp, and returns the total
// before the warp.
template <class T, int rounds, int threads, class Join>
PK_INLINE T pk_scan_grid(T (&sums)[rounds][threads], T identity, T initial, u32 tile, char* workspace, Join join) {
  __shared__ T of_warp[threads / 32];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, warps = blockDim.x / 32;
  T carried = identity;
#pragma unroll 1
  for (int round = 0; round < rounds; ++round) {
    T through = sums[round][threadIdx.x];
#pragma unroll
    for (int gap = 1; gap < 32; gap *= 2) {
      const T lower = pk_shuffled(through, [=](u32 x) { return __shfl_up_sync(~0u, x, gap); });
      if (lane >= gap) through = join(lower, through);
    }
    const T before = pk_shuffled(through, [](u32 x) { return __shfl_up_sync(~0u, x, 1); });
    sums[round][threadIdx.x] = lane ? join(carried, before) : carried;
    carried = join(carried, pk_shuffled(through, [](u32 x) { return __shfl_sync(~0u, x, 31); }));
  }
  if (lane == 0) of_warp[warp] = carried;
  __syncthreads();
  T own = identity;
#pragma unroll 1
  for (int k = 0; threadIdx.x == 0 && k < warps; ++k) own = join(own, of_warp[k]);
  T before = pk_look_back(own, identity, initial, tile, (pk_scan_node<T>*)(workspace + 16), join);
#pragma unroll 1
  for (int k = 0; threadIdx.x == 0 && k < warps; ++k) {
    const T next = join(before, of_warp[k]);
    of_warp[k] = before;
    before = next;
  }
  __syncthreads();
  return of_warp[warp];
}

// The types that CUDA's atomics take.
template <class T> struct pk_atomic_word { typedef u32 bits; typedef T ordered; };
template <> struct pk_atomic_word<i64> { typedef unsigned long long bits; typedef long long ordered; };
template <> struct pk_atomic_word<u64> { typedef unsigned long long bits, ordered; };
template <> struct pk_atomic_word<double> { typedef unsigned long long bits; };

// Replaces *place with update(*place), and returns what it held. A narrow element is swapped as
// part of the word around it.
template <class T, class Update> PK_INLINE T pk_atomic(T* place, Update update) {
  typedef typename pk_atomic_word<T>::bits Bits;
  const u32 byte = sizeof(T) < 4 ? (u64)place % 4 : 0;
  Bits* word = (Bits*)((char*)place - byte);
  const Bits others = ~(~Bits(0) >> 8 * (sizeof(Bits) - sizeof(T)) << 8 * byte);
  for (Bits expected = *(volatile Bits*)word;;) {
    const T old = pk_from_words<T>(expected >> 8 * byte), changed = update(old);
    Bits bits = 0;
    memcpy(&bits, &changed, sizeof changed);
    const Bits found = atomicCAS(word, expected, (expected & others) | bits << 8 * byte);
    if (found == expected) return old;
    expected = found;
  }
}

#define PK_ATOMIC(name, native, kind)                               \
  template <class T, class... Operands>                             \
  PK_INLINE T name(T* place, Operands... operands) {                \
    typedef typename pk_atomic_word<T>::kind Word;                  \
    return native((Word*)place, Word(operands)...);                 \
  }

// The hardware's float addition flushes subnormals, which beside a larger x changes nothing.
PK_INLINE bool pk_survives_flushing(float x) { return !(::fabsf(x) < 0x1p-100f); }

PK_ATOMIC(pk_atomic_add, atomicAdd, bits)
PK_INLINE double pk_atomic_add(double* place, double x) { return atomicAdd(place, x); }
PK_INLINE float pk_atomic_add(float* place, float x) {
  if (pk_survives_flushing(x)) return atomicAdd(place, x);
  return pk_atomic(place, [=](float old) { return old + x; });
}

// Shared memory has no 64-bit addition, only a loop of swaps. The sum is whole after a barrier.
template <class T> PK_INLINE void pk_add_in_halves(T* place, T x) {
  const u32 low = x, high = (u64(x) >> 32) + (atomicAdd((u32*)place, low) > ~low);
  if (high) atomicAdd((u32*)place + 1, high);
}

template <class T> PK_INLINE T pk_atomic_subtract(T* place, T x) { return pk_atomic_add(place, pk_negative(x)); }

PK_ATOMIC(pk_atomic_min, atomicMin, ordered)
PK_ATOMIC(pk_atomic_max, atomicMax, ordered)
PK_ATOMIC(pk_atomic_bitwise_and, atomicAnd, bits)
PK_ATOMIC(pk_atomic_bitwise_or, atomicOr, bits)
PK_ATOMIC(pk_atomic_bitwise_xor, atomicXor, bits)
PK_ATOMIC(pk_atomic_exchange, atomicExch, bits)
PK_ATOMIC(pk_atomic_compare_exchange, atomicCAS, bits)

// Updates of global memory whose result is unused. The assembler would make CUDA's functions into
// `red` too, but not in a kernel that has a fence anywhere, as every path to a fault does.
#define PK_RED(name, T, operation, kind)                            \
  PK_INLINE void name(T* place, T x) {                              \
    asm volatile("red.global." operation " [%0], %1;"               \
                 :: "l"(__cvta_generic_to_global(place)), kind(x) : "memory"); \
  }

#define PK_RED_INTEGERS(name, operation, if_signed, if_unsigned)    \
  PK_RED(name, i32, operation if_signed "32", "r")                  \
  PK_RED(name, u32, operation if_unsigned "32", "r")                \
  PK_RED(name, i64, operation if_signed "64", "l")                  \
  PK_RED(name, u64, operation if_unsigned "64", "l")

PK_RED_INTEGERS(pk_red_add, "add", ".u", ".u")
PK_RED(pk_red_add, double, "add.f64", "d")
PK_RED(pk_red_add_flushing, float, "add.f32", "f")
PK_INLINE void pk_red_add(float* place, float x) {
  if (pk_survives_flushing(x)) pk_red_add_flushing(place, x);
  else pk_atomic(place, [=](float old) { return old + x; });
}

template <class T> PK_INLINE void pk_red_subtract(T* place, T x) { pk_red_add(place, pk_negative(x)); }

PK_RED_INTEGERS(pk_red_min, "min", ".s", ".u")
PK_RED_INTEGERS(pk_red_max, "max", ".s", ".u")
PK_RED_INTEGERS(pk_red_bitwise_and, "and", ".b", ".b")
PK_RED_INTEGERS(pk_red_bitwise_or, "or", ".b", ".b")
PK_RED_INTEGERS(pk_red_bitwise_xor, "xor", ".b", ".b")

PK_INLINE float pk_from_float16(u16 x) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(x));
  return value;
}

PK_INLINE u16 pk_to_float16(float x) {
  u16 bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
}

PK_LIBM(pk_fmod, ${lib}fmod, 2)
