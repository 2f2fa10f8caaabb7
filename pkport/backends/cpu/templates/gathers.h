// The part of the prelude for vectors over irregular data.

template <class M> PK_INLINE i64 pk_count_lanes(M mask) { return __builtin_popcount(pk_bits(mask)); }

// Stores the lanes that are on side by side. It may overwrite a whole vector's memory.
template <class V, class T, class M> PK_INLINE void pk_store_compressed(T* place, V x, M mask) {
#if defined(__AVX512DQ__) && defined(__AVX512VL__)
  const u16 on = pk_bits(mask);
  // Compressing straight into memory is microcoded on Zen 4.
  if constexpr (sizeof(T) == 8) asm("vcompresspd %0, %0%{%1%}" : "+v"(x) : "Yk"(on));
  else asm("vcompressps %0, %0%{%1%}" : "+v"(x) : "Yk"(on));
  pk_store(place, x);
#else  // four lanes, with AVX2
  // For each mask, the numbers of its lanes, two bits each.
  static constexpr u8 orders[] = {0, 0, 1, 4, 2, 8, 9, 36, 3, 12, 13, 52, 14, 56, 57, 228};
  const u32 order = orders[pk_bits(mask)];
  if constexpr (sizeof(T) == 8) {
    typedef u32 Halves __attribute__((vector_size(32)));
    const Halves picks = ((Halves{} + order) >> Halves{0, 0, 2, 2, 4, 4, 6, 6} << 1) + Halves{0, 1, 0, 1, 0, 1, 0, 1};
    asm("vpermps %0, %1, %0" : "+x"(x) : "x"(picks));
  } else {
    typedef u32 Picks __attribute__((vector_size(16)));
    asm("vpermilps %1, %0, %0" : "+x"(x) : "x"((Picks{} + order) >> Picks{0, 2, 4, 6}));
  }
  pk_store(place, x);
#endif
}

// The compiler must not see through it, or it would extract the lanes after all.
template <int size, class V> PK_INLINE void pk_spill(i64 (&offsets)[size], i64 place, V x) {
  pk_store(offsets + place, x);
  asm("" : "+m"(offsets));
}

// Or g++ would pair up sums, and leave them in memory because a poll may call a function.
template <class T> PK_INLINE void pk_keep_in_register(T& x) { asm("" : "+v"(x)); }

// The elements of a table up to the offset `last`, if they fit in a vector.
template <class V, class T> PK_INLINE V pk_load_table(const T* table, i64 last) {
#if defined(__AVX512DQ__) && defined(__AVX512VL__)
  typedef decltype(V{} < V{}) M;
  const i64 present = (u64)last < sizeof(V) / sizeof(T) ? last + 1 : 0;
  return pk_load_where<V>(table, pk_count_from<M>(0) < pk_splat<M>(PK_ELEMENT(M)(present)));
#else
  return V{};
#endif
}

// A gather from a table, of which `loaded` is the result of pk_load_table.
template <class V, class T, class I>
PK_INLINE V pk_look_up(const T* table, i64 last, V loaded, I offsets, const i64* spilled = nullptr) {
  constexpr int lanes = sizeof(V) / sizeof(T);
  V x;
#if defined(__AVX512DQ__) && defined(__AVX512VL__)
  if constexpr (sizeof(V) >= 32) {
    if (__builtin_expect((u64)last < lanes, !spilled)) {
      const auto picks = __builtin_convertvector(offsets, decltype(x < x));
      if constexpr (sizeof(T) == 8) asm("vpermpd %2, %1, %0" : "=v"(x) : "v"(picks), "v"(loaded));
      else asm("vpermps %2, %1, %0" : "=v"(x) : "v"(picks), "v"(loaded));
      return x;
    }
  }
#endif
  i64 own[lanes];
  if (!spilled) pk_spill(own, 0, offsets), spilled = own;
  x = V{};
#pragma GCC unroll 16
  PK_EACH_LANE(V) x[lane] = table[spilled[lane]];
  return x;
}
