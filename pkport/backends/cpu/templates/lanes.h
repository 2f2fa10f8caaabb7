// The part of the prelude for SIMD vectors. An unaligned array comes as bytes, so T may be char.

template <class V, class T> PK_INLINE V pk_splat(T x) {
  if constexpr (__is_same(T, bool)) return V{} - PK_ELEMENT(V)(x);
  else return x - V{};  // exact for every x, where 0 + x would lose the sign of -0.0
}

template <class V> PK_INLINE V pk_count_from(PK_ELEMENT(V) first) {
  constexpr int lanes = sizeof(V) / sizeof first;
  if constexpr (lanes == 2) return first + V{0, 1};
  if constexpr (lanes == 4) return first + V{0, 1, 2, 3};
  if constexpr (lanes == 8) return first + V{0, 1, 2, 3, 4, 5, 6, 7};
  if constexpr (lanes == 16) return first + V{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
}

// Between bytes and as many 32-bit integers.
template <class V, class X> PK_INLINE V pk_convert_bytes(X x) {
#ifdef __AVX2__
  typedef u64 Bytes __attribute__((vector_size(16)));
  V result;
  if constexpr (sizeof(x[0]) == 1) {
    u64 bits = 0;
    __builtin_memcpy(&bits, &x, sizeof x < 8 ? sizeof x : 8);
    Bytes bytes{bits, 0};
    if constexpr (sizeof x == 16) bytes = (Bytes)x;
    if constexpr (PK_ELEMENT(X)(-1) < 0) asm("vpmovsxbd %1, %0" : "=v"(result) : "v"(bytes));
    else asm("vpmovzxbd %1, %0" : "=v"(result) : "v"(bytes));
    return result;
  }
#ifdef __AVX512VL__
  if constexpr (sizeof(x[0]) == 4) {
    Bytes bytes;
    asm("vpmovdb %1, %0" : "=v"(bytes) : "v"(x));
    const u64 bits = bytes[0];
    if constexpr (sizeof result == 16) result = (V)bytes;
    else __builtin_memcpy(&result, &bits, sizeof result);
    return result;
  }
#endif
#endif
  return __builtin_convertvector(x, V);
}

// To integers of twice the size, which g++ would do in two halves.
template <class V, class X> PK_INLINE V pk_widen(X x) {
#ifdef __AVX2__
  if constexpr (sizeof(X) >= 16) {
    V result;
    if constexpr (sizeof(x[0]) == 4) asm("vpmovsxdq %1, %0" : "=v"(result) : "v"(x));
    else if constexpr (PK_ELEMENT(X)(-1) < 0) asm("vpmovsxwd %1, %0" : "=v"(result) : "v"(x));
    else asm("vpmovzxwd %1, %0" : "=v"(result) : "v"(x));
    return result;
  }
#endif
  return __builtin_convertvector(x, V);
}

template <class V, class X> PK_INLINE V pk_widen_floats(X x) {
#ifdef __AVX2__
  if constexpr (sizeof(X) >= 16) {
    V result;
    asm("vcvtps2pd %1, %0" : "=v"(result) : "v"(x));
    return result;
  }
#endif
  return __builtin_convertvector(x, V);
}

// Stores partial sums. If g++ saw their lanes being read, it would keep the vector in memory
// throughout the loop that adds to it.
template <class V, class T> PK_INLINE void pk_spill(T* place, V x) {
  __builtin_memcpy(place, &x, sizeof x);
  asm("" : "+m"(*(char (*)[sizeof x])place));
}

// Where g++ 12 finds that every lane is a truth value, as in x // x, it may make true all ones.
template <class T> PK_INLINE T pk_opaque(T x) {
  asm("" : "+r"(x));
  return x;
}

// g++ 12 turns a float made an integer and a float again into trunc, which takes -0.5 to -0.0.
template <class T> PK_INLINE T pk_truncated(T x) {
#ifndef __clang__
  if constexpr (sizeof(T) == sizeof(PK_ELEMENT(T))) asm("" : "+r"(x));
#ifdef __x86_64__
  else asm("" : "+v"(x));
#else
  else asm("" : "+w"(x));
#endif
#endif
  return x;
}

// A value that no item will use may be out of range. The instruction allows that, and C++ does not.
template <class T> PK_INLINE i64 pk_to_i64(T x) {
#if defined(__x86_64__) && !defined(__clang__)
  i64 result;
  // g++ makes %v a v where there is AVX.
  if constexpr (sizeof x == 8) asm("%vcvttsd2si %1, %0" : "=r"(result) : "x"(x));
  else asm("%vcvttss2si %1, %0" : "=r"(result) : "x"(x));
  return result;
#else
  return pk_truncated((i64)x);
#endif
}

// A mask is a vector of integers, each with every bit set or none.
template <class M, class V> PK_INLINE V pk_select(M mask, V a, V b) {
  return mask < 0 ? a : b;
}

template <class M> PK_INLINE unsigned pk_bits(M mask) {
  unsigned bits = 0;
#if defined(__AVX512DQ__) && defined(__AVX512VL__)
  u16 in_register;
  if constexpr (sizeof(mask[0]) == 8) asm("vpmovq2m %1, %0" : "=k"(in_register) : "v"(mask));
  if constexpr (sizeof(mask[0]) == 4) asm("vpmovd2m %1, %0" : "=k"(in_register) : "v"(mask));
  bits = in_register;
#elif defined(__AVX2__)
  if constexpr (sizeof(mask[0]) == 8) asm("vmovmskpd %1, %0" : "=r"(bits) : "x"(mask));
  if constexpr (sizeof(mask[0]) == 4) asm("vmovmskps %1, %0" : "=r"(bits) : "x"(mask));
#else
  PK_EACH_LANE(M) bits |= mask[lane] & 1 << lane;
#endif
  return bits;
}

template <class M> PK_INLINE bool pk_any(M mask) {
#ifndef __AVX2__
  if constexpr (sizeof mask == 16) {
    typedef u64 Halves __attribute__((vector_size(16)));
    return (Halves(mask)[0] | Halves(mask)[1]) != 0;
  }
#endif
  return pk_bits(mask) != 0;
}

template <class M> PK_INLINE int pk_first(M mask) { return __builtin_ctz(pk_bits(mask)); }

template <class V, class M> PK_INLINE i64 pk_lanes_min(V x, M mask) {
  i64 least = 0x7fffffffffffffffL;
#pragma GCC unroll 16
  PK_EACH_LANE(V) least = pk_min<i64>(least, mask[lane] ? x[lane] : least);
  return least;
}

#define PK_EACH_BIT(lane, bits) \
  for (unsigned pk_on = bits, lane; pk_on && (lane = __builtin_ctz(pk_on), true); pk_on &= pk_on - 1)

template <class V, class T> PK_INLINE V pk_load(const T* place) {
  V x;
  __builtin_memcpy(&x, place, sizeof x);
  return x;
}

// An element of a V in memory. Through memcpy, g++ builds a vector of them half as fast.
#define PK_AT(V, place) (((pk_unaligned<PK_ELEMENT(V)>*)(place))->value)

// Offsets that are evenly spaced. A vector of them would have to be multiplied and unpacked.
struct pk_strided {
  i64 stride;
  __attribute__((always_inline)) i64 operator[](i64 lane) const { return lane * stride; }
};

template <class V, class T> PK_INLINE V pk_load_column(const T* first, pk_strided offsets) {
  V x{};
#pragma GCC unroll 16
  PK_EACH_LANE(V) x[lane] = PK_AT(V, first + offsets[lane]);
  return x;
}

template <class V, class T> PK_INLINE void pk_store_column(T* first, pk_strided offsets, V x) {
#pragma GCC unroll 16
  PK_EACH_LANE(V) PK_AT(V, first + offsets[lane]) = x[lane];
}

// `place` if the lowest bit of `is_on` is set, or else `spare`, with no branch to mispredict.
PK_INLINE void* pk_place_or(const void* place, unsigned is_on, void* spare) {
  return (void*)((u64)spare + ((u64)place - (u64)spare & -(u64)(is_on & 1)));
}

template <class V, class T, class M> PK_INLINE V pk_load_column_where(const T* first, pk_strided offsets, M mask) {
  V x{};
  u64 spare = 0;
  const unsigned on = pk_bits(mask);
#pragma GCC unroll 16
  PK_EACH_LANE(V) x[lane] = PK_AT(V, pk_place_or(first + offsets[lane], on >> lane, &spare));
  return x;
}

template <class V, class T, class M> PK_INLINE void pk_store_column_where(T* first, pk_strided offsets, V x, M mask) {
  u64 spare;
  const unsigned on = pk_bits(mask);
#pragma GCC unroll 16
  PK_EACH_LANE(V) PK_AT(V, pk_place_or(first + offsets[lane], on >> lane, &spare)) = x[lane];
}

// A vector of `bytes` bytes, which needs no alignment.
template <int bytes> struct pk_piece {
  typedef float type __attribute__((vector_size(bytes), aligned(1)));
  typedef double pairs __attribute__((vector_size(bytes)));
};

// Joins `length` neighbours from each of the lanes `first`, `first + length` and so on.
template <class V, int length, int first, int size, class T, class I> PK_INLINE V pk_load_pieces(const T* base, I offsets) {
  constexpr int bytes = length * size, count = sizeof(V) / bytes;
  typedef typename pk_piece<bytes>::type Piece;
  if constexpr (count == 1) {
    return (V)*(const Piece*)(base + offsets[first]);
  } else if constexpr (sizeof(V) == 16) {
    typedef typename pk_piece<16>::pairs Pairs;
    return (V)Pairs{pk_load<double>(base + offsets[first]), pk_load<double>(base + offsets[first + length])};
  } else {  // only x86 has such vectors
    typedef typename pk_piece<sizeof(V) / 2>::type Half;
    const auto low = pk_load_pieces<Half, length, first, size>(base, offsets);
    const auto high = pk_load_pieces<Half, length, first + count / 2 * length, size>(base, offsets);
    V x;
    if constexpr (sizeof x == 32) asm("vinsertf128 $1, %2, %t1, %0" : "=x"(x) : "x"(low), "x" PK_OR_MEMORY(high));
    else asm("vinsertf64x4 $1, %2, %g1, %0" : "=v"(x) : "v"(low), "v" PK_OR_MEMORY(high));
    return x;
  }
}

// Given the choice, clang would always go through memory.
#ifdef __clang__
#define PK_OR_MEMORY
#else
#define PK_OR_MEMORY "m"
#endif

template <class V, int length, int first, int size, class T, class I> PK_INLINE void pk_store_pieces(T* base, I offsets, V x) {
  constexpr int bytes = length * size, count = sizeof(V) / bytes;
  if constexpr (count == 1) {
    __builtin_memcpy(base + offsets[first], &x, bytes);
  } else {
    typedef typename pk_piece<sizeof(V) / 2>::type Half;
    pk_store_pieces<Half, length, first, size>(base, offsets, pk_load<Half>(&x));
    pk_store_pieces<Half, length, first + count / 2 * length, size>(base, offsets, pk_load<Half>((char*)&x + sizeof(Half)));
  }
}

// The lanes of `b` are numbered after those of `a`.
template <int... lanes, class V> PK_INLINE V pk_shuffle(V a, V b) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, lanes...);
#else
  return __builtin_shuffle(a, b, decltype(a < b){lanes...});
#endif
}

template <class V, class T> PK_INLINE void pk_store(T* place, V x) {
  __builtin_memcpy(place, &x, sizeof x);
}

// Touches no memory for a lane that is off.
template <class V, class T, class M> PK_INLINE V pk_load_where(const T* place, M mask) {
  V x{};
#if defined(__AVX512DQ__) && defined(__AVX512VL__)
  if constexpr (sizeof(T) >= 4) {
    u16 on = pk_bits(mask);
    const auto& memory = *(const T(*)[sizeof(V) / sizeof(T)])place;
    if constexpr (sizeof(T) == 8) asm("vmovupd %1, %0%{%2%}%{z%}" : "=v"(x) : "m"(memory), "Yk"(on));
    if constexpr (sizeof(T) == 4) asm("vmovups %1, %0%{%2%}%{z%}" : "=v"(x) : "m"(memory), "Yk"(on));
    return x;
  }
#ifdef __AVX512BW__
  if constexpr (sizeof(T) < 4 && sizeof(T) == sizeof(x[0])) {
    typename pk_piece<(sizeof x > 16 ? 32 : 16)>::pairs whole;
    const unsigned on = pk_bits(mask);
    const auto& memory = *(const T(*)[sizeof(V) / sizeof(T)])place;
    if constexpr (sizeof(T) == 2) asm("vmovdqu16 %1, %0%{%2%}%{z%}" : "=v"(whole) : "m"(memory), "Yk"(on));
    if constexpr (sizeof(T) == 1) asm("vmovdqu8 %1, %0%{%2%}%{z%}" : "=v"(whole) : "m"(memory), "Yk"(on));
    return pk_load<V>(&whole);
  }
#endif
#elif defined(__AVX2__)
  if constexpr (sizeof(V) == sizeof(M) && sizeof(V) >= 16) {
    const auto& memory = *(const T(*)[sizeof(V) / sizeof(T)])place;
    asm("vmaskmovps %1, %2, %0" : "=x"(x) : "m"(memory), "x"(mask));
    return x;
  } else if constexpr (sizeof(V) == 16 && sizeof(T) == 4) {
    return pk_load_where<V>(place, __builtin_convertvector(mask, decltype(x < x)));
  }
#endif
  if (!pk_any(~mask)) return pk_load<V>(place);
  PK_EACH_LANE(V) if (mask[lane]) x[lane] = PK_AT(V, (const char*)place + lane * sizeof x[0]);
  return x;
}

template <class V, class T, class M> PK_INLINE void pk_store_where(T* place, V x, M mask) {
#if defined(__AVX512DQ__) && defined(__AVX512VL__)
  if constexpr (sizeof(T) >= 4) {
    u16 on = pk_bits(mask);
    auto& memory = *(T(*)[sizeof(V) / sizeof(T)])place;
    if constexpr (sizeof(T) == 8) asm("vmovupd %1, %0%{%2%}" : "+m"(memory) : "v"(x), "Yk"(on));
    if constexpr (sizeof(T) == 4) asm("vmovups %1, %0%{%2%}" : "+m"(memory) : "v"(x), "Yk"(on));
    return;
  }
#ifdef __AVX512BW__
  if constexpr (sizeof(T) < 4 && sizeof(T) == sizeof(x[0])) {
    typename pk_piece<(sizeof x > 16 ? 32 : 16)>::pairs whole{};
    if constexpr (sizeof x == 8) whole[0] = pk_load<double>(&x);
    else __builtin_memcpy(&whole, &x, sizeof x);
    const unsigned on = pk_bits(mask);
    auto& memory = *(T(*)[sizeof(V) / sizeof(T)])place;
    if constexpr (sizeof(T) == 2) asm("vmovdqu16 %1, %0%{%2%}" : "+m"(memory) : "v"(whole), "Yk"(on));
    if constexpr (sizeof(T) == 1) asm("vmovdqu8 %1, %0%{%2%}" : "+m"(memory) : "v"(whole), "Yk"(on));
    return;
  }
#endif
#endif
  if (!pk_any(~mask)) return pk_store(place, x);
  PK_EACH_BIT(lane, pk_bits(mask)) PK_AT(V, (char*)place + lane * sizeof x[0]) = x[lane];
}

// The element of a row of `length` that a lane names, if `place` is where the index `first` leads.
#define PK_FROM_END(place, lane) place[(i64)lane + (first + (i64)lane < 0 ? length : 0)]

template <class V, class T, class... M> PK_INLINE V pk_load_from_end(const T* place, i64 first, i64 length, M... mask) {
  if (PK_UNLIKELY(first < 0)) {
    T lanes[sizeof(V) / sizeof(T)] = {};
    PK_EACH_BIT(lane, (((1 << sizeof(V) / sizeof(T)) - 1) & ... & pk_bits(mask))) lanes[lane] = PK_FROM_END(place, lane);
    return pk_load<V>(lanes);
  }
  if constexpr (sizeof...(M)) return pk_load_where<V>(place, mask...);
  else return pk_load<V>(place);
}

template <class V, class T, class... M> PK_INLINE void pk_store_from_end(T* place, i64 first, i64 length, V x, M... mask) {
  if (PK_UNLIKELY(first < 0)) {
    T lanes[sizeof(V) / sizeof(T)];
    pk_store(lanes, x);
    PK_EACH_BIT(lane, (((1 << sizeof(V) / sizeof(T)) - 1) & ... & pk_bits(mask))) PK_FROM_END(place, lane) = lanes[lane];
  } else if constexpr (sizeof...(M)) {
    pk_store_where(place, x, mask...);
  } else {
    pk_store(place, x);
  }
}

#if defined(__AVX512DQ__) && defined(__AVX512VL__)
template <class V, class T, class I> PK_INLINE V pk_gather_bits(const T* base, I offsets, u16 on) {
  V x{};
  const auto& memory = *(const T(*)[1L << 40])base;
  if constexpr (sizeof(T) == 8) {
    asm("vgatherqpd (%2,%3,8), %0%{%1%}" : "+&v"(x), "+Yk"(on) : "r"(base), "v"(offsets), "m"(memory));
  } else {
    asm("vgatherqps (%2,%3,4), %0%{%1%}" : "+&v"(x), "+Yk"(on) : "r"(base), "v"(offsets), "m"(memory));
  }
  return x;
}
#endif

template <class V, class T, class I> PK_INLINE V pk_gather(const T* base, I offsets) {
  V x{};
#if defined(__AVX512DQ__) && defined(__AVX512VL__)
  if constexpr (sizeof(T) >= 4) return pk_gather_bits<V>(base, offsets, 0xff);
#endif
  PK_EACH_LANE(V) x[lane] = PK_AT(V, base + offsets[lane]);
  return x;
}

template <class V, class T, class I, class M>
PK_INLINE V pk_gather_where(const T* base, I offsets, M mask) {
#if defined(__AVX512DQ__) && defined(__AVX512VL__)
  if constexpr (sizeof(T) >= 4) return pk_gather_bits<V>(base, offsets, pk_bits(mask));
#endif
  if (!pk_any(mask)) return V{};
  return pk_gather<V>(base, pk_select(mask, offsets, pk_splat<I>(offsets[pk_first(mask)])));
}

template <class V, class T, class I> PK_INLINE void pk_scatter(T* base, I offsets, V x) {
  PK_EACH_LANE(V) PK_AT(V, base + offsets[lane]) = x[lane];
}

template <class V, class T, class I, class M>
PK_INLINE void pk_scatter_where(T* base, I offsets, V x, M mask) {
#if defined(__AVX512DQ__) && defined(__AVX512VL__)
  if constexpr (sizeof(T) >= 4) {  // the loop below is mispredicted whenever the mask changes
    u16 on = pk_bits(mask);
    auto& memory = *(T(*)[1L << 40])base;
    if constexpr (sizeof(T) == 8) {
      asm("vscatterqpd %4, (%2,%3,8)%{%1%}" : "+m"(memory), "+Yk"(on) : "r"(base), "v"(offsets), "v"(x));
    } else {
      asm("vscatterqps %4, (%2,%3,4)%{%1%}" : "+m"(memory), "+Yk"(on) : "r"(base), "v"(offsets), "v"(x));
    }
    return;
  }
#endif
  PK_EACH_BIT(lane, pk_bits(mask)) PK_AT(V, base + offsets[lane]) = x[lane];
}

// The square root, rounded as the instruction rounds it, from an estimate and multiplications.
// The last correction is made a little too large and a little too small. The true root lies between
// the two, so where they round alike that is the answer. Otherwise, and for NaN, infinity, zero and
// numbers so small that the residual would underflow, the instruction decides.
template <class V> PK_INLINE V pk_newton_sqrt(V x) {
  typedef PK_ELEMENT(V) T;
  constexpr bool is_double = sizeof(T) == 8;
  constexpr T slack = is_double ? 0x1p-33 : 0x1p-19, least = is_double ? 0x1p-900 : 0x1p-70;
  V y;  // within 2^-14 of 1 / sqrt(x)
  if constexpr (is_double) asm("vrsqrt14pd %1, %0" : "=v"(y) : "v"(x));
  else asm("vrsqrt14ps %1, %0" : "=v"(y) : "v"(x));
  const V rough = x * y, error = pk_less_product(V{} + 1, rough, y);
  const V scale = error * pk_fma(error, V{} + T(0.375), V{} + T(0.5));
  const V root = pk_fma(rough, scale, rough);  // within 2^-39, or a float's two roundings
  const V step = pk_less_product(x, root, root) * pk_fma(y, scale, y);
  const V one = pk_fma(step, V{} + (T(0.5) + slack), root);
  const V other = pk_fma(step, V{} + (T(0.5) - slack), root);
  u16 agreed;
  if constexpr (is_double) {
    asm("vcmpgepd %2, %1, %0; vcmpeqpd %4, %3, %0%{%0%}" : "=&Yk"(agreed) : "v"(x), "v"(V{} + least), "v"(one), "v"(other));
  } else {
    asm("vcmpgeps %2, %1, %0; vcmpeqps %4, %3, %0%{%0%}" : "=&Yk"(agreed) : "v"(x), "v"(V{} + least), "v"(one), "v"(other));
  }
  return PK_UNLIKELY(agreed != (is_double ? 0xff : 0xffff)) ? pk_sqrt(x) : one;
}

// z - x * y, rounded once.
template <class V> PK_INLINE V pk_less_product(V z, V x, V y) {
  if constexpr (sizeof(x[0]) == 8) asm("vfnmadd231pd %2, %1, %0" : "+v"(z) : "v"(x), "v"(y));
  else asm("vfnmadd231ps %2, %1, %0" : "+v"(z) : "v"(x), "v"(y));
  return z;
}

// Scalar and vector math routines round differently, so scalars and short vectors are padded and
// go through the vector routine too: a result must not depend on where its item fell in a tile.
template <class V, class T> PK_INLINE V pk_padded(T x) {
  if constexpr (sizeof(T) == sizeof(V)) return x;
  V wide = V{} + 1;
  if constexpr (sizeof(T) == sizeof(wide[0])) wide[0] = x;
  else PK_EACH_LANE(T) wide[lane] = x[lane];
  return wide;
}

template <class T, class V> PK_INLINE T pk_unpadded(V wide) {
  if constexpr (sizeof(T) == sizeof(wide[0])) return wide[0];
  else return pk_load<T>(&wide);
}

#define PK_EACH_LANE(T) for (unsigned lane = 0; lane < sizeof(T) / sizeof(T{}[0]); ++lane)

template <class V> PK_INLINE V pk_copysign(V x, V y) {
  using Bits = decltype(x < y);
  Bits sign = (Bits)-V{};
  return (V)(((Bits)x & ~sign) | ((Bits)y & sign));
}

template <class V> PK_INLINE V pk_fabs(V x) {
  using Bits = decltype(x < x);
  return (V)((Bits)x & ~(Bits)-V{});
}

// A function of vectors that is one instruction on x86, and a loop over the lanes elsewhere.
#ifdef __AVX2__
#define PK_INSTRUCTION(name, mnemonic, operands)                                       \
  template <class V> PK_INLINE V name(V x) {                                           \
    if constexpr (sizeof(x[0]) == 8) asm(mnemonic "pd " operands : "=v"(x) : "v"(x));  \
    if constexpr (sizeof(x[0]) == 4) asm(mnemonic "ps " operands : "=v"(x) : "v"(x));  \
    return x;                                                                          \
  }
#else
#define PK_INSTRUCTION(name, mnemonic, operands)    \
  template <class V> PK_INLINE V name(V x) {        \
    PK_EACH_LANE(V) x[lane] = name(+x[lane]);       \
    return x;                                       \
  }
#endif

PK_INSTRUCTION(pk_sqrt, "vsqrt", "%1, %0")

#ifdef __AVX512VL__
#define PK_ROUNDING(name, mode) PK_INSTRUCTION(name, "vrndscale", mode ", %1, %0")
#else
#define PK_ROUNDING(name, mode) PK_INSTRUCTION(name, "vround", mode ", %1, %0")
#endif

PK_ROUNDING(pk_rint, "$8")

PK_ROUNDING(pk_floor, "$9")

PK_ROUNDING(pk_ceil, "$10")

PK_ROUNDING(pk_trunc, "$11")

template <class V> PK_INLINE V pk_fma(V x, V y, V z) {
#if defined(__AVX2__) && defined(__FMA__)
#ifndef __clang__  // into these, g++ folds a negated operand
  constexpr int size = sizeof(x[0]);
  if constexpr (sizeof x == 32 && size == 8) return __builtin_ia32_vfmaddpd256(x, y, z);
  if constexpr (sizeof x == 32 && size == 4) return __builtin_ia32_vfmaddps256(x, y, z);
#ifdef __AVX512F__
  if constexpr (sizeof x == 64 && size == 8) return __builtin_ia32_vfmaddpd512_mask(x, y, z, -1, 4);
  if constexpr (sizeof x == 64 && size == 4) return __builtin_ia32_vfmaddps512_mask(x, y, z, -1, 4);
#endif
#endif
  if constexpr (sizeof(x[0]) == 8) asm("vfmadd231pd %2, %1, %0" : "+v"(z) : "v"(x), "v"(y));
  if constexpr (sizeof(x[0]) == 4) asm("vfmadd231ps %2, %1, %0" : "+v"(z) : "v"(x), "v"(y));
#else
  PK_EACH_LANE(V) z[lane] = pk_fma(+x[lane], +y[lane], +z[lane]);
#endif
  return z;
}
