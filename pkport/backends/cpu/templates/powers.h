// pk_whole_power with an exponent for each lane. Each lane rounds as it does there.
template <class V, class N> PK_INLINE V pk_whole_powers(V x, N exponents) {
  const V one = V{} + 1;
  const auto exponent = __builtin_convertvector(exponents, decltype(x < x));
  const auto count = (exponent < 0 ? -exponent : exponent) & 2047;  // a larger one's result is unused
  V base = pk_fabs(x), base_low = V{};
  if (pk_any(exponent < 0)) {
    V inverse = base, inverse_low;
    pk_invert(&inverse, &inverse_low);
    base = exponent < 0 ? inverse : base;
    base_low = exponent < 0 ? inverse_low : base_low;
  }
  V root = one, root_low = V{};
  for (int bit = pk_any(count > 15) ? 10 : 3; bit > 0; --bit) {
    pk_multiply_sums(&root, &root_low, root, root_low, 2);
    const auto is_set = (count >> bit & 1) != 0;
    pk_multiply_sums(&root, &root_low, is_set ? base : one, is_set ? base_low : V{}, 2);
  }
  const auto is_odd = (count & 1) != 0;
  V rest = root, rest_low = root_low;
  pk_multiply_sums(&rest, &rest_low, is_odd ? base : one, is_odd ? base_low : V{}, 2);
  const V size = count == 1 ? base : pk_rounded_product(root, root_low, rest, rest_low);
  return is_odd ? pk_copysign(size, x) : size;
}
