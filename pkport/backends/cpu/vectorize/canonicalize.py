"""The passes that reshape an item's body for lanes, in order. The scalar loop runs without them."""

from __future__ import annotations

from pkport.backends.cpu.loops.align_inner_loops import align_inner_loops
from pkport.backends.cpu.loops.predictive_commoning import carry_elements
from pkport.backends.cpu.loops.speculate_loads import speculate_invariant_loads
from pkport.backends.cpu.memory.promote_elements import promote_own_elements
from pkport.backends.cpu.vector_target import VectorTarget
from pkport.backends.cpu.vectorize.types.divide_by_floats import divide_by_floats
from pkport.backends.cpu.vectorize.types.narrow_integers import narrow_integers
from pkport.backends.cpu.vectorize.types.split_complex import split_complex
from pkport.backends.cpu.vectorize.vectorize_items import is_too_long
from pkport.ir.nodes import Body, Kernel, Var
from pkport.transforms.unroll_fully import unroll_short_loops

_MOST_UNROLLED = 400  # statements


def reshape_loops(kernel: Kernel, body: Body, index: Var) -> Body:
    if is_too_long(body):
        return body
    body = unroll_short_loops(body, kernel.totals, _MOST_UNROLLED)
    body = promote_own_elements(kernel, body)
    body = speculate_invariant_loads(kernel, body, index)
    body = carry_elements(kernel, body)
    return align_inner_loops(kernel, body, index)


def legalize_types(kernel: Kernel, body: Body, index: Var, target: VectorTarget) -> Body:
    """Leaves only the types and operations that vectors have, in the narrowest lanes."""
    body = split_complex(body, index, kernel.totals)
    body = narrow_integers(body, index, kernel.totals)
    return divide_by_floats(body, index, kernel.totals, has_long_lanes=target.vector_bytes == 64)
