"""Branches, loops, tuples and locals."""

import collections

import numpy as np
from translator.oracle import ITEMS, same_as_python, workunit

import pkport as pk


def table(columns, dtype=np.int64):
    return np.zeros((ITEMS, columns), dtype)


def test_branches_and_early_return(space):
    @pk.workunit
    def classify(i, out):
        """A docstring is no statement."""
        if i % 3 == 0:
            kind = 1
        elif i % 3 == 1:
            if i > 20:
                return
            kind = 2
        else:
            kind = 3
        out[i, 0] = kind
        out[i, 1] = 5 if i & 1 else 6 if i & 2 else 7

    same_as_python(classify, out=table(2))


def test_while_with_break_continue_and_else(space):
    @pk.workunit
    def collatz(i, out):
        n, steps = i + 1, 0
        while n != 1:
            steps += 1
            if n % 2 == 0:
                n //= 2
                continue
            if steps > 15:
                break
            n = 3 * n + 1
        else:
            out[i, 1] = 1
        out[i, 0] = steps
        while True:
            n += 7
            if n % 5 == 0:
                out[i, 2] = n
                return

    same_as_python(collatz, out=table(3))


def test_nested_for_with_break_continue_and_else(space):
    @pk.workunit
    def search(i, out):
        for a in range(2, 9):
            for b in range(a):
                if b == 1:
                    continue
                if a * b == i:
                    break
            else:
                out[i, 0] += a
                continue
            out[i, 1] = 10 * a + b
            break
        else:
            out[i, 1] = -1

    same_as_python(search, out=table(2))


def test_ranges_and_loop_variables_behave_as_in_python(space):
    @pk.workunit
    def count(i, out, top):
        for k in range(9, -1, -2):
            out[i, 0] = out[i, 0] * 10 + k
        out[i, 1] = k
        n = i
        for k in range(n):
            n -= 1
            k += 100
            out[i, 2] += k
        out[i, 3] = k + n
        for k in range(i, 20, (i % 7 - 3) or 5):
            out[i, 4] += k
        for k in range(top - i, top, 4):
            out[i, 5] += 1
        for k in reversed(range(1, i, 3)):
            out[i, 6] = out[i, 6] * 2 + k

    same_as_python(count, out=table(7), top=2**63 - 1)


def test_assigning_to_the_index_or_a_parameter_stays_in_the_item(space):
    @pk.workunit
    def shift(i, out, n):
        row = i
        i += 5
        n += i
        out[row, 0] = n

    same_as_python(shift, out=table(1), n=3)


def test_operands_are_evaluated_in_pythons_order(space):
    @pk.function
    def bump(a, i, column):
        a[i, column] += 10
        return a[i, column]

    @pk.workunit
    def ordered(i, a):
        a[i, 0] += bump(a, i, 0)
        a[i, 1] = bump(a, i, 1) - a[i, 1] + bump(a, i, 1)
        a[i, 3] = 15 < bump(a, i, 2) + i < bump(a, i, 2)
        a[i, 5] = i % 2 and bump(a, i, 4)
        a[i, 6] = i % 3 or bump(a, i, 4)
        k = 7
        k = a[i, k] = 8
        a[i, 9] = k + (k := i) + k
        a[i, 0], a[i, 1] = a[i, 1], a[i, 0]

    same_as_python(ordered, a=table(10))


def test_tuples_pack_unpack_and_swap(space):
    @pk.workunit
    def shuffle(i, out):
        a, b = 0, 1
        for _ in range(i):
            a, b = b, a + b
        pair = a, (b, 0.5)
        c, (d, e) = pair
        if i % 2:
            c, d = d, c
        joined = (*pair[1], c) + (d, e)[::-1]  # noqa: RUF005
        out[i, 0], out[i, 1] = joined[2], joined[-1]
        out[i, 2] = (3, 1.5, i)[i % 3 - 1]
        for k, (x, y) in enumerate(zip((1, 2.5), (i, e), strict=True), 3):
            out[i, k] = x * y
        point = (0, 0)
        while point[0] < i:
            point = point[1] + 1, point[0] + 0.5
        out[i, 5] = point[1]

    same_as_python(shuffle, out=table(6, float))


def test_tuples_come_in_as_arguments(space):
    @pk.workunit
    def weigh(i, out, weights, point, views):
        for weight in weights:
            out[i, 0] += weight * i
        out[i, 1] = point.x - point[1]
        for view in views:
            out[i, 2] += view[i]

    point = collections.namedtuple("Point", "x y")(1.5, 4)
    views = np.arange(ITEMS), np.ones(ITEMS, np.float32)
    same_as_python(weigh, out=table(3, float), weights=(1, 0.5), point=point, views=views)


def test_a_local_may_change_its_type(space):
    @pk.workunit
    def retype(i, out):
        x = i
        x = x / 2
        out[i, 0] = x
        total = 0
        for k in range(i):
            if k:
                total += previous
            previous = k * 0.25
        out[i, 1] = total

    same_as_python(retype, out=table(2, float))


def test_literals_keep_float32_code_in_float32(space):
    @pk.workunit
    def smooth(i, out, x):
        total = 0.0
        for k in range(i + 1):
            total += 0.1 * x[k]
        out[i, 0] = total
        y = x[i] if i % 2 else 0.5
        out[i, 1] = y * x[i]

    same_as_python(smooth, out=table(2, float), x=np.linspace(1, 2, ITEMS, dtype=np.float32))


def test_a_local_takes_the_promotion_where_branches_meet(compiled_space):
    @pk.workunit
    def meet(i, out, small, large):
        if i % 2:
            x = small[i]
        else:
            x = large[i]
        out[i] = x + x

    out = np.zeros(ITEMS, int)
    small, large = np.full(ITEMS, 100, np.int8), np.full(ITEMS, 100, np.int32)
    pk.parallel_for(ITEMS, meet, out=out, small=small, large=large)
    assert set(out) == {200}


def test_a_local_that_starts_from_a_python_int_does_not_wrap(space):
    @pk.workunit
    def brightness(i, out, pixels, start):
        a, b, c, d = 0, start, 0, start
        for k in range(len(pixels)):
            a += pixels[k]
            b = b + pixels[k]
            c = max(c, pixels[k])
            d = pixels[k]
        out[i, 0], out[i, 1], out[i, 2], out[i, 3] = a, b, c + c, d + d
        d = np.uint8(200)
        out[i, 4] = d + d

    out = table(5)
    pk.parallel_for(ITEMS, brightness, out=out, pixels=np.full(4, 200, np.uint8), start=1)
    assert out.tolist() == [[800, 801, 400, 400, 144]] * ITEMS


def test_names_that_cpp_reserves_are_ordinary(space):
    @pk.workunit
    def template(this, new, double):
        exp, α, int, i64, pk_min, __x, NULL, linux, _ = this, 2, 3, 4, 5, 6, 7, 8, 9
        new[this] = min(exp, α) * double + int + i64 + pk_min + __x + NULL + linux + _

    new = np.zeros(3)
    pk.parallel_for('a "label" */ \\\n#error', 3, template, new=new, double=0.5)
    assert new.tolist() == [42, 42.5, 43]


def test_long_formulas_and_long_chains_of_elif(space, tmp_path):
    chain = "".join(f"elif i == {k}:\n    y = {k * k}\n" for k in range(1, 40))
    body = f"y = 0\nif i == 0:\n    pass\n{chain}out[i, 0] = 0" + " + 1" * 1100 + " + y" * 100
    same_as_python(workunit(tmp_path, "i, out", body), out=table(1))
