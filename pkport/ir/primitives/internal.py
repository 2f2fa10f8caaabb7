"""The rows that only the compiler uses. They have no type rule: `build` gives the result's type."""

from pkport.dtypes import complex64
from pkport.ir.primitives.table import REAL, call, row, simd_row

simd_row("and", {"b": "{0} && {1}"})
simd_row("or", {"b": "{0} || {1}"})
simd_row("select", {"b": "{0} ? {1} : {2}"})
row(
    "convert",
    {REAL: "({T}){0}", complex64: call("pk_to_c128"), "c": call("pk_to_c64")},
    vector_kinds="iuf",
)
simd_row("keep_below", {"f": call("pk_keep_below", 2)})  # x if |x| < limit, else -limit
simd_row("shift_up", {"iu": "{0} << {1}"}, overflows=True)  # by a constant below the width
simd_row("shift_down", {"iu": "{0} >> {1}"})
row("real", {"c": "{0}.re"})
row("imag", {"c": "{0}.im"})
row("complex", {"f": call("pk_make_complex", 2)})
row("python_divide", {"c": call("pk_python_divide", 2)}, cost=16)  # rounds unlike NumPy's
row("exact_quotient", {"i": call("pk_exact_quotient", 2)})  # too rarely run to cost anything
# A float to the power of an int64 that is at most `build.LARGEST_WHOLE_POWER` in size.
simd_row("whole_power", {"f": call("pk_whole_power", 2)}, cost=7)
row("binary_exponent", {"f": "pk_binary_exponent({0})"}, cost=16)
row("range_length", {"i": call("pk_range_length", 3)}, cost=16)
row("exchange", {REAL: "{1}"}, reference=lambda old, new: new)
row(
    "compare_exchange",
    {REAL: "{0} == {1} ? {2} : {0}"},
    reference=lambda old, expected, new: new if old == expected else old,
)
row("strip_end", {"i": call("pk_strip_end", 2)})

# Only `half_precision` makes these.
for _name in "from_float16", "to_float16", "from_bfloat16", "to_bfloat16":
    _on_gpus = dict.fromkeys(("cuda", "opencl"), call(f"pk_{_name}"))
    simd_row(_name, {"f": {"cpu": call(f"pk_{_name}<{{T}}>"), **_on_gpus}})
simd_row("round_to_odd", {"f": call("pk_round_to_odd")})
row("shorten_to_odd", {"iu": call("pk_shorten_to_odd")})
row("next_half", {"f": call("pk_next_half_bits", 3)})

# Only vectorised code has these.
simd_row("splat", {REAL: "pk_splat<{T}>({0})"})
simd_row("count_from", {"i": "pk_count_from<{T}>({0})"})  # x, x + 1, x + 2...
simd_row("count_by", {"i": "{0} + pk_count_from<{T}>(0) * {1}"})  # x, x + step...
simd_row("any_lane", {"b": "pk_any({0})"})
simd_row("rarely_any_lane", {"b": "PK_UNLIKELY(pk_any({0}))"})
simd_row("count_lanes", {"b": "pk_count_lanes({0})"})
row("rarely", {"b": "PK_UNLIKELY({0})"})
simd_row("first_lane", {REAL: "{0}[pk_first({1})]"})  # the first for which the mask is set
# Over the lanes for which a mask is set. The result is the same in all lanes.
simd_row("lanes_min", {"i": "pk_lanes_min({0}, {1})"}, cost=8)
simd_row("lanes_max", {"i": "~pk_lanes_min(~({0}), {1})"}, cost=8)
simd_row("all_lanes", {"b": "!pk_any(~({0}) & ({1}))"})
simd_row("shuffle", {"iuf": "pk_shuffle<{lanes}>({0}, {1})"})  # and a constant for each lane
simd_row("newton_sqrt", {"f": "pk_newton_sqrt({0})"}, cost=10)
