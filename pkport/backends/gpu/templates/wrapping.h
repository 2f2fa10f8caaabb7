// Integer arithmetic that wraps, for GPU compilers, which have no -fwrapv.

template <class T> PK_INLINE T pk_add(T a, T b) { return PK_WRAPPING(T, a) + b; }

template <class T> PK_INLINE T pk_subtract(T a, T b) { return PK_WRAPPING(T, a) - b; }

template <class T> PK_INLINE T pk_multiply(T a, T b) { return PK_WRAPPING(T, a) * b; }

template <class T> PK_INLINE T pk_negative(T x) { return -PK_WRAPPING(T, x); }

template <class T> PK_INLINE T pk_shift_up(T a, T b) { return PK_WRAPPING(T, a) << b; }
