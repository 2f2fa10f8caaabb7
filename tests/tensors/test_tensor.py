"""Laziness, the bookkeeping of gradients, and the ways in which neither may go wrong quietly."""

import collections
import copy
import dataclasses
import gc
import inspect
import math
import pickle
import re
import threading
import tracemalloc
import weakref

import numpy as np
import pytest
from support import assert_same

import pkport as pk
from pkport.tensors import pending
from pkport.tensors.tensor import ON_TENSORS
from pkport.tensors.values import LazyValue


@pk.workunit
def scale(i, out, x, factor):
    out[i] = factor * x[i]


def scaled(x, factor):
    pk.parallel_for(len(x), scale, out=(out := pk.empty_like(x)), x=x, factor=factor)
    return out


def test_nothing_runs_until_a_value_is_read_and_then_all_of_it_at_once(tensor):
    data = np.linspace(0, 1, 2**16)
    x = tensor(data, True)
    (x * 1).sum().backward()  # a gradient starts from a constant, which is made once
    x.grad = None
    pending.compute_all()
    with pk.profile() as profile:
        y = pk.tanh(2 * x + 1) * x
        z = y - 3
        assert "tanh" in z.schedule()
        assert profile.launches == 0
        z.compute()
        assert profile.launches == 1
        assert y.schedule() == "nothing is pending"
    np.testing.assert_allclose(y.to_numpy(), np.tanh(2 * data + 1) * data)


def test_a_tensor_computes_from_the_values_that_it_was_given(tensor, parallel_space):
    array, view, index = np.ones(3), pk.ones((3,)), np.array([0, 0])
    w = pk.Tensor(view, requires_grad=True)
    total = (w * array * view + pk.Tensor(array))[index].sum()
    array[:], view[:], index[:] = 5, 7, 2
    with pk.no_grad():
        w *= 100
    total.backward()
    total.to_numpy()[...] = 0
    assert (total.item(), w.grad.tolist(), w.tolist()) == (4, [2, 0, 0], [100] * 3)


def test_what_a_tensor_lends_is_read_only(tensor):
    x = tensor([1.0, 2.0]) + 1
    with pytest.raises(ValueError, match="read-only"):
        pk.asarray(x)[0] = 0
    with pytest.raises(ValueError, match="read-only"):
        pk.parallel_for(2, scale, out=x, x=np.ones(2), factor=2)
    assert scaled(pk.asarray(x), 2).tolist() == [4, 6]


@pytest.mark.parametrize("other", [np.array([1.0, 2.0]), [1.0, 2.0], np.float32(2), 2, 2.0, True])
def test_other_arrays_and_numbers_go_on_either_side(tensor, other):
    data = np.array([3.0, 4.0], np.float32)
    x = tensor(data, True)
    for operand in [other, pk.asarray(other)] if np.ndim(other) else [other]:
        for actual, expected in [
            (x - operand, data - other),
            (operand / x, other / data),
            (pk.subtract(operand, x), other - data),
            (np.multiply(operand, x), other * data),
            (operand < x, other < data),
        ]:
            assert type(actual) is pk.Tensor and actual.requires_grad == (actual.dtype != pk.bool)
            assert_same(actual.to_numpy(), expected)


def test_views_go_on_the_left_of_a_product_and_into_a_join(tensor):
    x, view = tensor([1.0, 2.0], True), pk.eye(2)
    pk.sum(pk.concat(result for result in (view[0], view @ x, np.eye(2) @ x))).backward()
    assert x.grad.tolist() == [2, 2]


def test_shapes_and_dtypes_are_those_of_views(tensor):
    calls = [
        *(pk.sum, pk.mean, pk.std, pk.any, pk.argmin, pk.count_nonzero, pk.sqrt, pk.zeros_like),
        *(pk.argsort, pk.triu, pk.real, pk.diff, lambda x: x // 2, lambda x: x == 1000),
        *(lambda x: pk.cumulative_sum(x, axis=0), lambda x: pk.clip(x, -1000, 2), lambda x: x**2),
    ]
    data = np.array([[3, 1, 0], [2, 5, 4]], np.int8)
    actual = [call(tensor(data)) for call in calls]
    for call, result in zip(calls, actual, strict=True):
        expected = call(pk.asarray(data))
        assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
        np.testing.assert_allclose(result.to_numpy(), expected.to_numpy(), 1e-6, strict=True)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x + np.ones(4),
        lambda x: x & 1,
        lambda x: pk.astype(x, pk.uint8) + 300,
        lambda x: x @ x,
        lambda x: pk.sum(x, axis=2),
        lambda x: pk.max(x[:0], axis=0),
        lambda x: pk.reshape(x, (4,)),
        lambda x: pk.squeeze(x, 0),
        lambda x: pk.permute_dims(x, (0, 0)),
        lambda x: pk.concat([x, x.T]),
        lambda x: pk.cumulative_sum(x),
        lambda x: pk.take(x, np.ones(2), axis=0),
        lambda x: pk.take_along_axis(x, np.zeros(2, int)),
        lambda x: x[2],
        lambda x: x[0, 0, 0],
        lambda x: x[:, [0, 3]],
        lambda x: x[np.ones(3, bool)],
        lambda x: x[0.5],
    ],
)
def test_an_error_comes_at_the_call_as_it_does_for_a_view(call):
    with pytest.raises(Exception) as expected:
        call(pk.asarray(np.ones((2, 3))))
    with pytest.raises(expected.type):
        call(pk.Tensor(np.ones((2, 3))) + 1)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x @ x,
        lambda x: pk.vecdot(x, x.T),
        lambda x: pk.stack([x, x.T]),
        lambda x: pk.roll(x, (1, 2, 3), axis=(0, 1)),
        lambda x: pk.tril(x[0]),
        lambda x: pk.linalg.trace(x[0]),
        lambda x: pk.count_nonzero(x, 0),
        lambda x: pk.astype(x * 1j, pk.float64),
    ],
)
def test_an_error_has_the_words_that_it_has_for_a_view(call):
    with pytest.raises((TypeError, ValueError)) as expected:
        call(pk.ones((2, 3)))
    with pytest.raises(expected.type, match=re.escape(str(expected.value))):
        call(pk.Tensor(np.ones((2, 3))) + 1)


def test_an_int_outside_the_dtype_or_the_domain_means_what_it_does_for_a_view(tensor):
    x = tensor(np.uint8([0, 255]))
    assert [(x > -1).tolist(), (2**70 > x).tolist()] == [[True, True]] * 2
    assert (x == 255).tolist() == [False, True] and 255 in x and "255" not in x
    quotient = x // 0
    with pytest.raises(ZeroDivisionError):
        quotient.tolist()


def test_a_function_with_no_form_for_tensors_gives_views():
    x = pk.Tensor(np.eye(2))
    for result in pk.np_matmul(x, x), pk.col(x, 0), pk.in1d(x, x), pk.linalg.dgemm(1.0, x, x):
        assert type(result) is pk.View


def test_a_fault_belongs_to_its_own_tensor(tensor):
    x = tensor([4, 6])
    divided, picked, good = x // (x - 4), x[x + 1], x + 1
    assert good.tolist() == [5, 7]
    for _ in range(2):
        with pytest.raises(ZeroDivisionError):
            divided.tolist()
        with pytest.raises(IndexError, match=r"index [57] is out of bounds"):
            picked.tolist()


def test_a_fault_waits_while_work_that_nobody_reads_is_run(tensor):
    x, count = tensor([1.0, 2.0], True), tensor([0])
    pk.sum(x * x).backward()
    first = count // count
    pk.sum(x * x).backward()
    second = count // count
    for _ in range(pending.MOST_PENDING):
        count, second = count + 1, second + 1
    assert (x.grad.tolist(), count.item()) == ([4, 8], pending.MOST_PENDING)
    for result in first, second, first:
        with pytest.raises(ZeroDivisionError, match="by zero"):
            result.item()


def test_a_pause_in_requiring_a_gradient_loses_none(tensor):
    x = tensor([1.0, 2.0], True)
    y = pk.sum(x * x)
    y.backward(retain_graph=True)
    x.requires_grad = False
    y.backward(retain_graph=True)  # which adds nothing now
    x.grad *= 2
    twin = copy.deepcopy(x)
    assert (twin.grad.tolist(), twin.requires_grad) == ([4, 8], False)
    x.requires_grad = True
    y.backward()
    assert x.grad.tolist() == [6, 12]


def test_backward_sees_the_containers_that_forward_did():
    x, factor, shift = pk.Tensor([1.0, 2.0], True), np.array([3.0, 4.0]), [2.0]

    def forward(x, factors, *, more):
        return x * factors[0] * more["by"][0]

    function = pk.differentiable(forward, lambda g, _, x, *a, **k: (forward(g, *a, **k), None))
    y = pk.sum(function(x, (factor,), more={"by": shift}))
    factor[:] = shift[0] = 0
    y.backward()
    assert x.grad.tolist() == [6, 8]


def test_equal_values_whose_mean_is_rounded_give_std_no_gradient(tensor):
    x = tensor([[0.1] * 3, [0.7] * 3], True)
    pk.sum(pk.std(x, axis=1)).backward()
    assert x.grad.tolist() == [[0] * 3] * 2


def test_crossed_bounds_give_the_gradient_to_the_upper_one(tensor):
    x, low, high = tensor([0.0, 1.5, 3.0], True), tensor(2.0, True), tensor(1.0, True)
    pk.sum(pk.clip(x, low, high)).backward()
    assert (x.grad.tolist(), low.grad.item(), high.grad.item()) == ([0, 0, 0], 0, 3)


def test_gradients_add_up_until_they_are_cleared(tensor):
    x = tensor([1.0, 2.0], True)
    assert x.grad is None
    y = x * x
    y.retain_grad()
    (3 * y).sum().backward(retain_graph=True)
    y.backward([1, 0])
    assert (x.grad.tolist(), y.grad.tolist()) == ([8, 12], [4, 3])
    with pytest.raises(RuntimeError, match="retain_graph"):
        y.sum().backward()
    x.grad *= 0.5
    assert x.grad.tolist() == [4, 6]
    x.grad = None
    np.sum(x + x.detach()).backward()
    assert x.grad.tolist() == [1, 1]


def test_updates_in_place_keep_the_tensor_and_spare_earlier_results(tensor):
    w = tensor(np.float32([1, 2]), True)
    same, earlier = w, w + 0
    with pk.no_grad():
        w -= np.ones(2)
        w[1] += 5
        assert not (w * 2).requires_grad
        with pytest.raises(ValueError, match="does not fit in place"):
            w += np.ones((2, 2))
    assert w is same and w.requires_grad and w.dtype is pk.float32
    assert (w.tolist(), earlier.tolist()) == ([0, 6], [1, 2])


def add_into(target, x):
    target += x


LOSSES = {
    "no rule": lambda x: pk.linalg.inv(x),
    "a transform": lambda x: pk.fft.fft(x),
    "a complex result": lambda x: x * 1j,
    "a conversion to complex": lambda x: x.astype(pk.complex128),
    "np.asarray": np.asarray,
    "a NumPy function": np.linalg.norm,
    "a NumPy reduction": np.add.reduce,
    "a list": lambda x: pk.Tensor([x[0], x[1]]),
    "pk.asarray": pk.asarray,
    "a new Tensor": pk.Tensor,
    "a float": lambda x: math.exp(x[0, 0]),
    "a keyword": lambda x: pk.sort(pk.ones((2, 2)), by=x),
    "a fill": lambda x: pk.full_like(x, x[0, 0]),
    "into a View": lambda x: pk.zeros((2, 2)).__setitem__(..., x),
    "added into a View": lambda x: add_into(pk.zeros((2, 2)), x),
    "added into an ndarray": lambda x: add_into(np.zeros((2, 2)), x),
    "added into a Tensor": lambda x: add_into(pk.Tensor(np.eye(2)), x),
    "changed in place": lambda x: add_into(x, 1),
    "an element set": lambda x: x.__setitem__(0, 1),
    "set as an element": lambda x: pk.Tensor(np.eye(2)).__setitem__(0, x[0]),
    "a workunit": lambda x: pk.parallel_for(2, scale, out=np.ones(2), x=x[0], factor=2),
    "a workunit's number": lambda x: scaled(np.ones(2), x[0, 0]),
    "an end of linspace": lambda x: pk.linspace(0, x[0, 0], 3),
    "a start of arange": lambda x: pk.arange(x[0, 0], 3),
    "a reduction's option": lambda x: pk.var(x, correction=x[0, 0]).item(),
    "a list for a differentiable": lambda x: pk.differentiable(len, len)([x]),
    "a copy": lambda x: copy.deepcopy(x * 2),
}


@pytest.mark.parametrize("name", LOSSES)
def test_a_gradient_is_never_dropped_silently(name):
    pk.set_default_space(pk.OpenMP)
    x = pk.Tensor(np.eye(2), requires_grad=True)
    for _ in range(2):  # the second time, whatever is cached is warm
        with pytest.raises((TypeError, RuntimeError), match=re.escape(".detach()")):
            LOSSES[name](x)
        LOSSES[name]((x + 0).detach())


def test_a_workunit_refuses_a_gradient_on_every_space(space):
    x = pk.Tensor([1.0, 2.0], requires_grad=True)
    with pytest.raises(TypeError, match=r"pk\.differentiable"):
        pk.parallel_for(2, scale, out=pk.zeros((2,)), x=x, factor=2)


def test_a_graph_refuses_a_tensor_whose_values_it_would_keep():
    pk.set_default_space(pk.OpenMP)
    w = pk.Tensor([1.0, 2.0])
    for function in lambda x: x * w, lambda x: x * pk.asarray(w), pk.Tensor:
        with pytest.raises(pk.TracingError, match="a Tensor cannot be used inside"), pk.Graph():
            function(pk.ones((2,)))


def test_tensors_and_their_gradients_work_inside_a_fused_function():
    w = pk.Tensor([1.0, 2.0], requires_grad=True)

    @pk.fuse
    def step(x):
        scaled = x * 2
        loss = pk.sum(w * w * scaled)
        scaled += 1  # the Tensor took a copy
        loss.backward()
        return pk.asarray(w.grad) + scaled, loss.item()

    for k in 1, 2:
        total, loss = step(pk.ones((2,)))
        assert (total.tolist(), loss) == ([4 * k + 3, 8 * k + 3], 10)


def test_misuse_of_gradients_is_named():
    x = pk.Tensor([1.0, 2.0], requires_grad=True)
    for kind, text, call in [
        (TypeError, "not complex128", lambda: pk.Tensor([1j], requires_grad=True)),
        (TypeError, "not int64", lambda: pk.Tensor([1], requires_grad=True)),
        (ValueError, "needs a gradient", lambda: x.backward()),
        (ValueError, "does not fit shape", lambda: x.backward([1.0])),
        (TypeError, "cannot itself require", lambda: x.backward(x)),
        (RuntimeError, "requires_grad=True", lambda: x.detach().sum().backward()),
        (RuntimeError, "retain_grad", lambda: (x * 2).grad),
        (TypeError, "not one number", x.item),
    ]:
        with pytest.raises(kind, match=text):
            call()


def test_a_workunit_takes_its_gradient_from_its_author(tensor):
    calls = []

    def backward(gradient, result, x, y, *, factor):
        calls.append(result.tolist())
        return scaled(gradient, factor), -gradient

    function = pk.differentiable(lambda x, y, *, factor: scaled(x, factor) - y, backward)
    x, y = tensor([1.0, 2.0], True), tensor([1.0, 1.0], True)
    pk.sum(function(x * x, y, factor=3.0) * [1, 10]).backward()
    assert (x.grad.tolist(), y.grad.tolist(), calls) == ([6, 120], [-1, -10], [[2, 11]])


@pytest.mark.parametrize(
    ("given", "text"),
    [(None, "no gradient for argument 0"), ((1, 2), "2 gradients for 1"), (np.ones(3), "shape")],
)
def test_a_backward_that_gives_too_little_is_refused_and_changes_nothing(given, text):
    x = pk.Tensor([1.0, 2.0], requires_grad=True)
    total = pk.sum(pk.differentiable(lambda x: x, lambda *_: given)(x) + x)
    with pytest.raises((TypeError, ValueError), match=text):
        total.backward()
    assert x.grad is None


def test_a_chain_of_ten_thousand_steps_is_cut_into_few_plans(plans):
    pending.compute_all()
    x = y = pk.Tensor([1.0, 2.0], requires_grad=True)
    for _ in range(10_000):
        y = y * 1.0001
    y.sum().backward()
    np.testing.assert_allclose(x.grad.to_numpy(), 1.0001**10_000)
    assert len(plans) < 10
    unused = x
    for _ in range(10_000):
        unused = unused * 1.0001
    del unused  # which frees the whole record, without recursion


def test_the_gradient_of_a_loop_needs_no_new_plans_for_another_count(plans):
    def gradient(steps):
        x = y = pk.Tensor(np.linspace(0.1, 1, 77), requires_grad=True)
        value, slope = np.linspace(0.1, 1, 77), 1.0
        for _ in range(steps):
            y = y + 0.01 * pk.sin(y)
            value, slope = value + 0.01 * np.sin(value), slope * (1 + 0.01 * np.cos(value))
        pk.sum(y * y).backward()
        np.testing.assert_allclose(x.grad.to_numpy(), 2 * value * slope)
        return len(plans)

    assert gradient(100) == gradient(101) == gradient(37) <= 8


@pytest.mark.parametrize("reads", ["before backward", "after the update", "never"])
def test_a_training_loop_neither_grows_nor_makes_new_plans(reads, plans):
    w, data = pk.Tensor(np.ones(4), requires_grad=True), pk.Tensor(np.arange(400.0))

    def train(steps):
        for step in steps:
            loss = pk.sum((w - data[step : step + 4]) ** 2)
            if reads == "before backward":
                loss.item()
            loss.backward()
            with pk.no_grad():
                w.__isub__(0.1 / (step + 1) * w.grad)
            w.grad = None
            if reads == "after the update":
                loss.item()
        gc.collect()
        nodes = sum(type(obj) is LazyValue for obj in gc.get_objects())
        return nodes, len(plans)

    assert train(range(5)) == train(range(5, 50))


def test_data_does_not_pile_up_behind_a_total_that_nobody_reads(monkeypatch):
    monkeypatch.setattr(pending, "MOST_PENDING", 800)
    pending.compute_all()
    block, total = np.ones(2**20), pk.Tensor(0.0)
    (total + pk.Tensor(block).sum()).compute()
    tracemalloc.start()
    for _ in range(12):
        total += pk.Tensor(block).sum()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert total.item() == 12 * block.size and peak < 6 * block.nbytes


def test_backward_frees_the_values_that_it_used():
    x = pk.Tensor(np.ones(4), requires_grad=True)
    hidden = pk.exp(x).compute()
    memory, loss = weakref.ref(hidden._view()), pk.sum(hidden)
    del hidden
    loss.backward()
    x.grad.compute()
    assert memory() is None


def test_threads_record_and_compute_apart():
    shared, actual = pk.Tensor([1.0, 2.0]) * 2, {}

    def work(k):
        x = pk.Tensor([1.0, 1.0], requires_grad=True)
        for _ in range(20):
            pk.sum(x * shared * k).backward()
        actual[k] = x.grad.tolist()

    threads = [threading.Thread(target=work, args=[k]) for k in range(4)]
    with pk.no_grad():
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert actual == {k: [40 * k, 80 * k] for k in range(4)}


def test_a_copy_of_a_weight_has_its_values_and_gradient(tensor):
    w = tensor([1.0, 2.0], True)
    (w * w).sum().backward()
    for other in copy.deepcopy(w), pickle.loads(pickle.dumps(w)):
        assert (other.tolist(), other.grad.tolist(), other.device) == ([1, 2], [2, 4], w.device)


@pytest.mark.gpu
def test_a_gradient_returns_to_the_host_from_a_gpu():
    x = pk.Tensor(np.array([1.0, 2.0]), requires_grad=True)
    y = x * pk.Tensor([3.0, 4.0], device=0) + x.to_device(0)
    y.sum().backward()
    assert (y.device.index, str(x.grad.device), x.grad.tolist()) == (0, "cpu", [4, 5])


def test_the_public_functions_keep_their_signatures_and_docstrings():
    for name in ON_TENSORS.keys() & {*dir(pk), *dir(pk.linalg)}:
        function = getattr(pk, name, None) or getattr(pk.linalg, name)
        assert f"{name}(" in function.__doc__
        assert "args" not in inspect.signature(function).parameters
        assert pickle.loads(pickle.dumps(function)) is function


ALIASES = {
    "slice": lambda t: t[0],
    "T": lambda t: t.T,
    "reshape": lambda t: t.reshape(-1),
    "ravel": lambda t: pk.ravel(t, order="F"),
    "detach": lambda t: t.detach(),
    "a chain": lambda t: t.detach().mT.ravel()[1:],
    "a row of a loop": lambda t: next(iter(t)),
    "permute_dims": lambda t: pk.permute_dims(t, (1, 0)),
    "moveaxis": lambda t: pk.moveaxis(t, 0, 1),
    "expand_dims": lambda t: pk.expand_dims(t, axis=0),
    "flip": pk.flip,
    "broadcast_to": lambda t: pk.broadcast_to(t, (2, 2)),
    "diagonal": pk.linalg.diagonal,
    "real": pk.real,
    "astype": lambda t: pk.astype(t, t.dtype, copy=False),
    "to_device": lambda t: t.to_device(t.device),
}


@pytest.mark.parametrize("name", ALIASES)
def test_an_assignment_that_would_not_reach_the_source_is_refused(name, tensor):
    t = tensor(np.zeros((2, 2)))
    with pytest.raises(TypeError, match=r"t\[i, j\] = x"):
        ALIASES[name](t)[0] = 5
    with pytest.raises(TypeError, match="would not reach"):
        ALIASES[name](t)[0] += 5


def test_copies_and_aliases_of_a_temporary_can_be_assigned_into():
    t, w = pk.Tensor(np.zeros(2)), pk.Tensor(np.zeros(2), True)
    w.grad = t
    for own in (
        *(pk.Tensor(t[:]), (t + 0).reshape(2).detach(), pk.reshape(t, (2,), copy=True), w.grad),
        *(pk.tile(t, (1,)), pk.clip(t), pk.diff(t, n=0), pk.roll(t, 1), t.astype(t.dtype)),
    ):
        own[1] += 5
        assert (own.tolist(), t.tolist()) == ([0, 5], [0, 0])


@dataclasses.dataclass(frozen=True, slots=True)
class Weights:
    w: object


class Layer:
    def __init__(self, w):
        self.w, self.lock, self.module, self.itself = w, threading.Lock(), np, self


HOLDERS = {
    "named tuple": (collections.namedtuple("Pair", "w"), lambda p: p.w),
    "dataclass": (Weights, lambda p: p.w),
    "object": (Layer, lambda p: p.itself.w),
    "object in a list": (lambda w: [Layer(w)], lambda p: p[0].w),
    "dict subclass": (lambda w: collections.defaultdict(lambda: 0, w=w), lambda p: p["w"]),
    "deque": (lambda w: collections.deque([w]), lambda p: p[0]),
}


@pytest.mark.parametrize("array", [np.array, pk.asarray, pk.Tensor])
@pytest.mark.parametrize("name", HOLDERS)
def test_backward_sees_the_arrays_in_any_holder_as_forward_did(name, array):
    hold, read = HOLDERS[name]
    x, w = pk.Tensor([1.0, 2.0], True), array([3.0, 4.0])
    function = pk.differentiable(
        lambda x, p, *, q: x * read(p) * read(q),
        lambda g, _, x, p, *, q: (g * read(p) * read(q), None),
    )
    y = pk.sum(function(x, hold(w), q=hold(w)))
    w[:] = 0
    y.backward()
    assert x.grad.tolist() == [9, 16]


def test_forward_and_backward_can_leave_values_in_an_object():
    def forward(x, context):
        context.w = pk.exp(x)
        return context.w

    def backward(gradient, _, x, context):
        context.was_called = True
        return gradient * context.w, None

    x, context = pk.Tensor([0.0], True), Layer(None)
    pk.differentiable(forward, backward)(x, context).backward()
    assert x.grad.tolist() == [1] and context.was_called


@pytest.mark.parametrize("order", ["fro", "nuc", 1, -2, np.inf])
def test_every_matrix_norm_of_a_tensor_is_a_tensor(order):
    matrix = np.array([[1, -2], [3, 5]])
    norm = pk.linalg.matrix_norm(pk.Tensor(matrix), ord=order, keepdims=True)
    assert type(norm) is pk.Tensor and norm.shape == (1, 1)
    assert norm.item() == pytest.approx(np.linalg.norm(matrix, order))
