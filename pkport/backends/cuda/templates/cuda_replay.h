// The part of the prelude for replays. The host's side is bindings/cuda/replay.cpp.

struct pk_control {
  i64 later;      // iterations after this one
  u64 last_look;  // for Ctrl-C, in nanoseconds
  alignas(128) u32 arrived;
  alignas(128) volatile u32 released;
};

// A random pool's count of launches, as one step sees it.
struct pk_counter {
  const pk_control* control;
  const u64* pool;  // its count at the start of the last iteration
  u64 offset, stride;

  __device__ __forceinline__ i64 now() const { return *pool + offset - control->later * stride; }
};

// One thread calls this between two iterations.
PK_INLINE bool pk_goes_on(pk_control* control, pk_status* state, i64 site) {
  const i64 later = control->later;
  if (!later) return false;
  control->later = later - 1;
  // Reading host memory takes as long as a small step.
  u64 now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  if (now - control->last_look > 1000000) {
    control->last_look = now;
    if (state->mailbox->cancel) pk_fault(state, site, -1, 0);
  }
  return !*(volatile u32*)&state->faulted;
}

// One thread of each of `parties` calls this. The last to come decides what it returns to all.
// `arrived` adds up their flags above its low 16 bits, and `released` counts in steps of two.
template <class Fence, class Decide>
PK_INLINE bool pk_barrier(u32* arrived, volatile u32* released, u32 parties, bool flag, Fence fence, Decide decide) {
  const u32 before = *released, own = 1 + (u32(flag) << 16);
  fence();
  const u32 all = atomicAdd(arrived, own) + own;
  u32 after;
  if ((all & 0xffff) == parties) {
    fence();
    *(volatile u32*)arrived = 0;
    after = (before | 1) + 1 + decide(all >> 16 != 0);
    fence();
    *released = after;
  } else {
    do after = *released; while (after == before);
    fence();
  }
  return after & 1;
}

// Every block must be resident, which a cooperative launch promises.
template <class Decide> PK_INLINE bool pk_grid_barrier(pk_control* control, Decide decide) {
  __syncthreads();
  bool verdict = false;
  if (threadIdx.x == 0) {
    verdict = gridDim.x == 1 ? decide()
                             : pk_barrier(&control->arrived, &control->released, gridDim.x, false,
                                          [] { __threadfence(); }, [&](bool) { return decide(); });
  }
  return __syncthreads_or(verdict);
}

__shared__ u32 pk_warps_arrived;
__shared__ u32 pk_warps_released;

// A barrier for the first `threads` of a block, which may come from different places. Returns
// whether any came with `flag`. The hardware's barriers count only whole warps.
template <int threads> PK_INLINE bool pk_virtual_vote(bool flag) {
  if constexpr (threads % 32 == 0) {
    u32 any;
    asm volatile(
        "{ .reg .pred p, q; setp.ne.u32 p, %1, 0; barrier.red.or.pred q, 1, %2, p; selp.u32 %0, 1, 0, q; }"
        : "=r"(any) : "r"(u32(flag)), "n"(threads) : "memory");
    return any;
  } else {
    const u32 mask = threadIdx.x / 32 == threads / 32 ? (1u << threads % 32) - 1 : ~0u;
    if (threads > 32) __threadfence_block();
    __syncwarp(mask);
    flag = __any_sync(mask, flag);
    if (threads < 32) return flag;
    if (threadIdx.x % 32 == 0) {
      pk_barrier(&pk_warps_arrived, &pk_warps_released, threads / 32 + 1, flag,
                 [] { __threadfence_block(); }, [](bool any) { return any; });
    }
    __syncwarp(mask);
    return *(volatile u32*)&pk_warps_released & 1;
  }
}

// What a step sees in place of threadIdx, blockDim, blockIdx or gridDim.
struct pk_virtual_pair { u32 x, y; };

template <u32 columns, u32 rows> PK_INLINE pk_virtual_pair pk_virtual_thread() {
  return rows == 1 ? pk_virtual_pair{threadIdx.x, 0} : pk_virtual_pair{threadIdx.x % columns, threadIdx.x / columns};
}

// A step in the table. Its kernel's parameters follow it.
struct pk_table_row {
  i64 kind;
  i64 columns, rows;    // of its grid
  i64 zeroed;           // words at the start of the workspace
  i64 waits;            // for other blocks to finish the step before
  i64 words;
};

// Becomes a parameter of any type.
struct pk_table_word {
  i64 bits;

  template <class T> __device__ __forceinline__ T as(T*) const { return pk_from_words<T>(bits); }
  template <class T> __device__ __forceinline__ T* as(T**) const {
    __builtin_assume(__isGlobal((T*)bits));  // NVRTC 13.0 hangs on __cvta_global_to_generic here
    return (T*)bits;
  }
  template <class T> __device__ __forceinline__ operator T() const { return as((T*)nullptr); }
};
