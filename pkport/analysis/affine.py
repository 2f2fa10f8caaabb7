"""Affine forms: one normal form for every spelling of an index.

An `AffineForm` is a constant plus integer multiples of atoms, so `1 + i`, `i + 1` and `j - 1` with
`j = i + 2` are equal. An `Atom` is whatever cannot be taken apart further: a variable, an extent, a
product, a quotient, a loaded value. Atoms are hash-consed, so equal forms are equal values, of any
dtype.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pkport.dtypes import DType, bool_, int64
from pkport.ir import walk
from pkport.ir.nodes import Call, Const, Expr, Var
from pkport.ir.primitives import PRIMITIVES

# What a value depends on is a bit set: these flags, and above them one bit for each leaf atom.
VARYING = 1  # it may differ between items
DATA = 2  # what is in memory decides it
MUTABLE = 4  # it comes from memory that the kernel writes, or from a value the analysis lost
NONLINEAR = 8  # no launch constants would make it piecewise affine
SYNCHRONISED = 16  # it comes from the result of an atomic
SPAN = 32  # it depends on where the launch's range starts or ends
FIRST_LEAF = 64

OPPOSITES = {"less": "greater_equal", "less_equal": "greater", "equal": "not_equal"}
OPPOSITES |= {opposite: name for name, opposite in OPPOSITES.items()}

_MOST_TERMS = 16
_MOST_FACTORS = 4
_LARGEST_COEFFICIENT = 2**31  # a larger one is a hash's multiplier, meant to overflow
_LARGEST_CONSTANT = 2**62
_PIECEWISE = {"min", "max", "select", "index", "and", "or", "invert", *OPPOSITES}
# Affine, or piecewise so, once the launch gives one operand a value.
_AFFINE_IN_A_LAUNCH = {"product", "quotient", "left_shift", "right_shift", "bitwise_and"}
_SYNONYMS = {"minimum": "min", "maximum": "max", "shift_up": "left_shift"} | {
    "shift_down": "right_shift"
}
_ON_BOOLS = {"bitwise_and": "and", "bitwise_or": "or"}
_FOLDS: dict[str, Callable[..., Any]] = {
    "convert": lambda value: value,
    "keep_below": lambda value, limit: value if abs(value) < limit else -limit,
    "range_length": lambda start, stop, step: len(range(start, stop, step)),
}


@dataclass(frozen=True, eq=False, slots=True)
class Atom:
    """`op` is a primitive's name, or one of the analysis's own, such as "product" or "load"."""

    op: str
    dtype: DType
    args: tuple[AffineForm, ...]
    source: object  # the variable, extent, constant or array that it stands for
    number: int  # in order of creation
    depends: int


class AffineForm(NamedTuple):
    terms: tuple[tuple[Atom, int], ...]
    constant: int
    depends: int

    @classmethod
    def of_constant(cls, value: int) -> AffineForm:
        return cls((), value, 0)

    @classmethod
    def of_atom(cls, atom: Atom) -> AffineForm:
        return cls(((atom, 1),), 0, atom.depends)

    @classmethod
    def of_terms(cls, terms: Iterable[tuple[Atom, int]], constant: int = 0) -> AffineForm:
        coefficients: defaultdict[Atom, int] = defaultdict(int)
        for atom, coefficient in terms:
            coefficients[atom] += coefficient
        kept = sorted((t for t in coefficients.items() if t[1]), key=lambda term: term[0].number)
        depends = 0
        for atom, _ in kept:
            depends |= atom.depends
        return cls(tuple(kept), constant, depends)

    @property
    def atom(self) -> Atom | None:
        """The atom that this form consists of, if it is no more than that."""
        is_bare = len(self.terms) == 1 and self.terms[0][1] == 1 and not self.constant
        return self.terms[0][0] if is_bare else None

    def plus(self, other: AffineForm | int, times: int = 1) -> AffineForm:
        if isinstance(other, int):
            return AffineForm(self.terms, self.constant + other * times, self.depends)
        scaled = ((atom, coefficient * times) for atom, coefficient in other.terms)
        return AffineForm.of_terms((*self.terms, *scaled), self.constant + other.constant * times)

    def minus(self, other: AffineForm | int) -> AffineForm:
        return self.plus(other, -1)

    def stride(self, counter: AffineForm) -> int | None:
        """How far the form moves when `counter`, a leaf, moves by one, if that is a constant."""
        stride = dict(self.terms).get(counter.terms[0][0], 0)
        return None if self.plus(counter, -stride).depends & leaf_bit(counter) else stride


ZERO, ONE = AffineForm.of_constant(0), AffineForm.of_constant(1)


def leaf_bit(leaf: AffineForm) -> int:
    """The bit by which other forms show that they depend on `leaf`."""
    return 1 << leaf.depends.bit_length() - 1


def is_affine(form: AffineForm) -> bool:
    """Whether `form` is piecewise affine in the item and the loop counters, in any launch."""
    return not form.depends & (DATA | NONLINEAR)


def factors_of(atom: Atom) -> tuple[AffineForm, ...]:
    return atom.args if atom.op == "product" else (AffineForm.of_atom(atom),)


def unwrapped(index: AffineForm) -> AffineForm:
    """An index as it was written, before a negative one was counted from the end."""
    return atom.args[0] if (atom := index.atom) and atom.op == "index" else index


class Algebra:
    """Makes forms. Only those from one algebra can be compared."""

    def __init__(self) -> None:
        self._atoms: dict[object, AffineForm] = {}
        self._bound: dict[Expr, AffineForm] = {}
        self._next_leaf = FIRST_LEAF

    def atom(
        self,
        op: str,
        dtype: DType,
        args: tuple[AffineForm, ...],
        source: object = None,
        depends: int = 0,
    ) -> AffineForm:
        if not (form := self._atoms.get(key := (op, dtype, args, source))):
            for arg in args:
                depends |= arg.depends
            atom = Atom(op, dtype, args, source, len(self._atoms), depends)
            form = self._atoms[key] = AffineForm.of_atom(atom)
        return form

    def leaf(
        self,
        op: str,
        dtype: DType,
        source: object,
        depends: int = 0,
        args: tuple[AffineForm, ...] = (),
    ) -> AffineForm:
        """An atom with its own bit in `depends`, so that any form shows if it depends on it."""
        if (op, dtype, args, source) not in self._atoms:
            depends |= self._next_leaf
            self._next_leaf <<= 1
        return self.atom(op, dtype, args, source, depends)

    def bind(self, name: Expr, value: AffineForm) -> None:
        self._bound[name] = value

    def of(self, expr: Expr) -> AffineForm:
        """The form of `expr`. A variable or an extent that is not bound is a leaf."""
        if isinstance(expr, Call):
            args = tuple(map(self.of, expr.args))
            return self.apply(expr.op.name, args, expr.dtype, expr.args[0].dtype)
        if not isinstance(expr, Const):
            return self._bound.get(expr) or self.leaf("variable", expr.dtype, expr)
        if expr.dtype.kind in "biu":
            return AffineForm.of_constant(int(expr.value.real))
        return self.atom("constant", expr.dtype, (), expr)

    def apply(
        self,
        op: str,
        args: tuple[AffineForm, ...],
        dtype: DType = int64,
        operand_dtype: DType = int64,
    ) -> AffineForm:
        """The form of the primitive `op` on `args`, of which the first has `operand_dtype`."""
        if op == "select" and (not args[0].terms or args[1] == args[2]):
            return args[1] if args[0].constant else args[2]
        if dtype.kind in "biu":
            op = _SYNONYMS.get(op, op)
            if dtype is bool_ and (form := self._logical(_ON_BOOLS.get(op, op), args)):
                return form
            if dtype is int64 and (form := self._linear(op, args, operand_dtype)):
                if _is_tame(form):
                    return form
        if not any(arg.depends for arg in args) and (
            value := _fold_constants(op, args, operand_dtype, dtype)
        ):
            return self.of(value)
        return self._opaque(op, args, dtype, operand_dtype)

    def index(self, value: AffineForm, extent: AffineForm) -> AffineForm:
        """`value`, counted from the end if it is negative."""
        if not value.terms:
            return value if value.constant >= 0 else value.plus(extent)
        return self._opaque("index", (value, extent), int64, int64)

    def product(self, a: AffineForm, b: AffineForm) -> AffineForm:
        terms = [(atom, coefficient * b.constant) for atom, coefficient in a.terms]
        terms += ((atom, coefficient * a.constant) for atom, coefficient in b.terms)
        for left, m in a.terms:
            for right, n in b.terms:
                monomial = self.monomial((*factors_of(left), *factors_of(right)))
                terms.append((monomial.terms[0][0], m * n))
        return AffineForm.of_terms(terms, a.constant * b.constant)

    def monomial(self, factors: tuple[AffineForm, ...]) -> AffineForm:
        if len(factors) < 2:
            return factors[0] if factors else ONE
        ordered = sorted(factors, key=lambda factor: factor.terms[0][0].number)
        return self._opaque("product", tuple(ordered), int64, int64)

    def _opaque(
        self, op: str, args: tuple[AffineForm, ...], dtype: DType, operand_dtype: DType
    ) -> AffineForm:
        moving = [bool(arg.depends & VARYING) for arg in args]
        if op in _AFFINE_IN_A_LAUNCH and dtype is int64:
            is_modelled = sum(moving) == 1 and (moving[0] or op in ("product", "bitwise_and"))
            is_modelled &= op == "quotient" or all(arg.terms for arg in args)
        else:
            is_modelled = op in _PIECEWISE and operand_dtype.kind in "biu" and dtype.kind in "biu"
        flag = NONLINEAR if any(moving) and not is_modelled else 0
        return self.atom(op, dtype, args, operand_dtype, flag)

    def _logical(self, op: str, args: tuple[AffineForm, ...]) -> AffineForm | None:
        match op, args:
            case "invert", (AffineForm((), value),):
                return AffineForm.of_constant(not value)
            case (("and" | "or"), (AffineForm((), value), other) | (other, AffineForm((), value))):
                return other if bool(value) == (op == "and") else AffineForm.of_constant(value)
            case (("and" | "or"), _):
                return self._opaque(op, args, bool_, bool_)
            case "select", (test, taken, other) if other in (test, ZERO):
                return self._logical("and", (test, taken))
            case "select", (test, taken, other) if taken in (test, ONE):
                return self._logical("or", (test, other))
        return None

    def _linear(
        self, op: str, args: tuple[AffineForm, ...], operand_dtype: DType
    ) -> AffineForm | None:
        match op, args:
            case "convert", (a,) if operand_dtype.is_integer and operand_dtype.itemsize < 8:
                return a
            case "positive", (a,):
                return a
            case "add", (a, b):
                return a.plus(b)
            case "subtract", (a, b):
                return a.minus(b)
            case "negative", (a,):
                return ZERO.minus(a)
            case "invert", (a,):
                return ZERO.minus(a).minus(1)
            case "multiply" | "square", _:
                return self.product(args[0], args[-1])
            case "left_shift", (a, AffineForm((), bits)) if 0 <= bits < 63:
                return ZERO.plus(a, 1 << bits)
            case "right_shift", (a, AffineForm((), bits)) if 0 <= bits < 63:
                return self._quotient(a, AffineForm.of_constant(1 << bits))
            case "floor_divide", (a, b) if b != ZERO:
                return self._quotient(a, b)
            case "remainder", (a, b) if b != ZERO:
                return self._remainder(a, b)
            case "bitwise_and", (a, AffineForm((), mask)) | (AffineForm((), mask), a):
                return self._and_with_mask(a, mask)
            case "range_length", (start, stop, AffineForm((), step)) if step:
                distance = stop.minus(start) if step > 0 else start.minus(stop)
                count = self._quotient(distance.plus(abs(step) - 1), ZERO.plus(abs(step)))
                return self.apply("max", (count, ZERO))
        return None

    def _quotient(self, a: AffineForm, b: AffineForm) -> AffineForm:
        if not (a.terms or b.terms):
            return AffineForm.of_constant(a.constant // b.constant)
        return a if b == ONE else self._opaque("quotient", (a, b), int64, int64)

    def _remainder(self, a: AffineForm, b: AffineForm) -> AffineForm:
        return a.minus(self.product(b, self._quotient(a, b)))

    def _and_with_mask(self, a: AffineForm, mask: int) -> AffineForm | None:
        if mask == 1 and a.atom and a.atom.op == "bitwise_xor":  # which adds the lowest bits
            a = a.atom.args[0].plus(a.atom.args[1])
        if mask >= 0 and (mask + 1).bit_count() == 1:
            return self._remainder(a, AffineForm.of_constant(mask + 1))
        if mask < 0 and (-mask).bit_count() == 1:
            return a.minus(self._remainder(a, AffineForm.of_constant(-mask)))
        if mask > 0 and mask.bit_count() == 1:
            with_bit, without = (self._remainder(a, ZERO.plus(size)) for size in (2 * mask, mask))
            return with_bit.minus(without)
        return None


def _is_tame(form: AffineForm) -> bool:
    """Whether the form is small enough to work with, and can be taken not to overflow."""
    return (
        len(form.terms) <= _MOST_TERMS
        and abs(form.constant) <= _LARGEST_CONSTANT
        and all(
            abs(coefficient) <= _LARGEST_COEFFICIENT and len(factors_of(atom)) <= _MOST_FACTORS
            for atom, coefficient in form.terms
        )
    )


def _fold_constants(
    op: str, args: tuple[AffineForm, ...], operand_dtype: DType, dtype: DType
) -> Const | None:
    sources = [arg.terms[0][0].source if arg.terms else Const(arg.constant, int64) for arg in args]
    values = [source.value for source in sources if isinstance(source, Const)]
    function = _FOLDS.get(op) or PRIMITIVES[op].reference
    if not function or len(values) < len(args):
        return None
    try:
        with np.errstate(all="ignore"):
            result = function(*map(operand_dtype.dtype.type, values))
            return Const(np.asarray(result).astype(dtype.dtype).item(), dtype)
    except (ValueError, OverflowError):  # such as a negative power, at which the kernel faults
        return None


class Strides:
    """Strides against one counter. A `changing` variable has none until `follow` gives it one."""

    def __init__(self, counter: Var, changing: Container[Var] = ()) -> None:
        self._algebra = Algebra()
        self._counter = self._algebra.of(counter)
        self._changing = changing
        self._followed = {counter}

    def follow(self, var: Var, stride: int) -> None:
        self._followed.add(var)
        self._algebra.bind(var, self._moving(stride))

    def of(self, expr: Expr) -> int | None:
        """The stride of `expr`, or None if it is not a constant."""
        if expr.dtype is not int64:
            return None
        if any(var in self._changing for var in walk.variables(expr) - self._followed):
            return None
        return self._algebra.of(expr).stride(self._counter)

    def of_call(self, call: Call, strides: Sequence[int]) -> int | None:
        """The stride of `call`, given the `strides` of its operands."""
        args = tuple(
            self._algebra.of(arg) if isinstance(arg, Const) else self._moving(stride)
            for arg, stride in zip(call.args, strides, strict=True)
        )
        form = self._algebra.apply(call.op.name, args, call.dtype, call.args[0].dtype)
        return form.stride(self._counter)

    def _moving(self, stride: int) -> AffineForm:
        return self._algebra.atom("start", int64, (), object()).plus(self._counter, stride)
