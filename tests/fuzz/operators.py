"""Fuzzes `pk.export`'s parser, and what follows it up to the printed C++ and CUDA."""

import re
from typing import NamedTuple

from fuzz.campaign import Refused
from fuzz.grammar import DTYPES

import pkport as pk
from pkport.backends.interface import HOST
from pkport.ir.primitives import FUNCTIONS
from pkport.operators.calls import Operator, _place
from pkport.operators.records import Record
from pkport.parallel.stage_launches import sample_launch
from pkport.transforms.program.kernel_builder import LaunchTarget
from pkport.transforms.program.pipeline import lower_program

INPUTS = (
    *("x=float32[N:800, M:64]", "w=float32[M, L:4096]", "k=uint8[N]", "n=int64[N]"),
    *("z=complex64[N]", "s=float64[]", "b=bool[M]"),
)
RULES = {
    "program": "<last>¦<last>¦t[N] = <value>; <last> + t[<index>]¦t[N] <fold> <term>; <last> * t[N]"
    "¦t[N] = <value>; u[N] = t[<index>] + t[N]; <last> - u[<index>]"
    "¦y[] <fold> <term>¦y[I, N] = <value> + I where I in <size>"
    "¦y[N] <fold> x[<index>, J + K] * <value> where J in <size>, K in <size>",
    "last": "y[N] = <value>¦y[N] <fold> <term>¦y[N, M] = <term>¦y[N, L] +=! w[M, L] * <term>",
    "term": "x[N, M] * <value>¦<value>.when(b[M], <value>)¦x[<index>, M] + <value>",
    "fold": "+=!¦+=!¦>=!¦<=!",
    "leaf": "N¦1¦2¦0.5¦k[N]¦n[N]¦x[N, 0]¦x[N, 1]¦s[]¦L¦M.val()¦<edge>",
    "edge": "0¦-1¦255¦256¦9223372036854775807¦-9223372036854775808¦1e999¦1e-320¦2j¦inf¦nan¦True"
    "¦z[N]¦9**9**9¦1 << 64¦00¦const(3)¦4611686018427387904",
    "index": "N¦0¦N + 1¦N / 2¦n[<index>]¦k[N]¦<index> % 3¦(<value>).cast(<dtype>)¦<value>",
    "value": "<leaf>¦<leaf>¦x[<index>, <index>]¦(<value> <operator> <value>)¦(<value> + <value>)"
    "¦(<value> <operator> <value>)¦-<value>¦~n[N]¦(<test>)¦<function>(<value>)¦n[<index>]"
    "¦<function>(<value>, <value>)¦(<value>).call(strs.<function>)¦(<value>).cast(<dtype>)"
    "¦(<value>).call(`<function>`, [<value>])¦(<value>).when(<test>, <value>)"
    "¦(<value>).when([<test>, <test>], <value>, merge_op=`any`)¦(<value>).cast((<value>).dtype())",
    "test": "N > 0¦<value> <comparison> <value>¦0 <= <index> < L¦not <test>¦<test> and <test>"
    "¦<test> or <test>¦b[<index>]",
    "size": "2¦N¦0¦L - 2¦<size> // <size>¦<size> * <size>¦(<size> % <size>)¦min(<size>, <size>)"
    "¦<size> - <size>¦4611686018427387904¦M.val()¦1",
    "operator": "+¦-¦*¦*¦/¦//¦%¦**¦<<¦>>¦&¦|¦^",
    "comparison": "<¦<=¦==¦!=¦>¦>=",
    "function": "¦".join([*FUNCTIONS, "real", "imag", "max"]),
    "dtype": "¦".join(DTYPES),
}
CHOICES = {rule: text.split("¦") for rule, text in RULES.items()}
TOKEN = re.compile(r"[+<>]=!|`\w+`|[\d.]*\d\w*|\w+|\*\*|//|[<>=!]=|<<|>>|\S")
STRANGE = ["\0", "\ud800", "²", "\n", "é", "٣", "_", "'", "where", "in", "self", "initial_value"]
STRANGE += ["9" * 5000, "a" * 5000, "1e" + "9" * 30, "()", "[]", "=", ";", ":", ",", "."]
WRAPPERS = ["(E)", "E + n[N]", "n[E]", "-E", "(E).when(N > 1, 0)", "(E < N) + 1", "(E) ** 3"]
WRAPPERS += ["sign(E)", "(E).cast(uint64) * 0.5", "k[N].when(E > 0, 1)", "0 < (E) < 2", "E // L"]


class Case(NamedTuple):
    ir: str
    inputs: tuple


def write(rng, rule, depth=0):
    choices = CHOICES[rule][: 2 if depth > rng.randint(3, 6) and "<" in RULES[rule] else None]
    return re.sub("<([a-z]+)>", lambda hole: write(rng, hole[1], depth + 1), rng.choice(choices))


def fresh(rng):
    if rng.random() < 0.02:  # each statement reads the last one several times
        count, value = rng.choice([5, 20, 62]), write(rng, "value", 3)
        body = rng.choice(["T[N] * T[N]", "T[N - 1] + T[N + 1]", "T[N].when(T[0] > 0, T[1])"])
        steps = (f"t{j + 1}[N] = {body.replace('T', f't{j}')}" for j in range(count))
        return Case(f"t0[N] = {value}; {'; '.join(steps)}", INPUTS)
    return Case(write(rng, "program"), INPUTS)


def changed(rng, text):
    tokens = TOKEN.findall(text) or [""]
    leaves = [j for j, each in enumerate(tokens) if each[:1].isdigit() or each in ("N", "L")]
    at, way = rng.randrange(len(tokens)), rng.randrange(8)
    if way < 3 and leaves:
        tokens[rng.choice(leaves)] = write(rng, rng.choice(["edge", "value", "index", "size"]), 2)
    elif way == 3 and leaves:
        at, wrapper = rng.choice(leaves), rng.choice(WRAPPERS)
        for _ in range(rng.choice([1, 2, 3, 8, 24, 45, 95, 400])):
            tokens[at] = wrapper.replace("E", tokens[at])
    elif way == 4:
        tokens[at : at + rng.randint(1, 6)] *= rng.choice([0, 2, 2, 40])
    elif way == 5:
        old, new = tokens[at], rng.choice([*tokens, *STRANGE])
        tokens = [new if each == old else each for each in tokens]
    else:
        word = write(rng, rng.choice(["operator", "function", "dtype", "fold"]))
        tokens[at : at + rng.randint(0, 1)] = [rng.choice([word, word, rng.choice(STRANGE)])]
    return " ".join(tokens)


def mutated(rng, case):
    inputs, at, way = list(case.inputs), rng.randrange(len(case.inputs)), rng.randrange(12)
    if way == 0:
        inputs[at] = changed(rng, inputs[at])
    elif way == 1:
        inputs[at] = re.sub(r"=\s*\w+", "=" + rng.choice(DTYPES), inputs[at])
    elif way == 2:
        size = rng.choice([0, 1, 3, 2**20, 2**62])
        inputs[at] = re.sub(r":\s*\d+", f":{size}", inputs[at], count=1)
    elif way == 3:
        old, new = rng.choice("xknsNMty"), rng.choice([*"xsNLé_", "pi", "exp", "self", "strs"])
        ir, *inputs = (re.sub(rf"\b{old}\b", new, each) for each in (case.ir, *inputs))
        return Case(ir, tuple(inputs))
    return Case(changed(rng, case.ir) if way > 3 else case.ir, tuple(inputs))


def attempt(case):
    try:
        operator = Operator("y", Record(case.ir, case.inputs, ()))
    except pk.ExpressionError as error:
        lines = (text.split("\n")[error.line - 1 :] for text in (case.ir, *case.inputs))
        assert any(each and 1 <= error.column <= len(each[0]) + 1 for each in lines)
        raise Refused(error) from None
    unit_axes = tuple(len(buffer.shape) - 1 for buffer in operator.program.inputs)
    program = _place(operator.program, unit_axes, HOST)
    for space in pk.Cuda, pk.OpenMP:
        target = LaunchTarget(pk.OpenMP, is_gpu=space is pk.Cuda, threads=2)
        for stage in lower_program(program, lambda device: target).stages:
            launch = sample_launch(stage)
            launch.source(space)
    return launch
