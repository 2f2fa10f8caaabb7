import operator
import signal
import threading
import weakref

import numpy as np
import pytest

import pkport as pk
from pkport.runtime.steps import (
    BranchStep,
    CallStep,
    ForStep,
    FromSlot,
    ReleaseStep,
    SlotFunction,
    SlotWindow,
    WhileStep,
    step_list,
)


def run(steps, *slots):
    frame = list(slots)
    step_list(steps).run(frame)
    return frame


def test_a_call_takes_each_kind_of_argument():
    def collect(*args, **keywords):
        return args, keywords

    call = CallStep(collect, [(0,), FromSlot(0), None], {"size": SlotFunction(0, len)}, result=1)
    assert run([call], "abc", None)[1] == (((0,), "abc", None), {"size": 3})


def test_a_launch_writes_through_a_window_of_each_frame():
    @pk.workunit
    def fill(i, out, value):
        out[i] = value

    keywords = {"out": SlotWindow(0, (2,), (16,), 8), "value": FromSlot(1)}
    policy = pk.RangePolicy(pk.OpenMP, 0, 2)
    steps = step_list([CallStep(pk.parallel_for, [policy, fill], keywords, is_brief=True)])
    for value in 1.0, 2.0:
        steps.run([whole := np.zeros(5), value])
        assert whole.tolist() == [0, value, 0, value, 0]


def test_a_released_slot_is_freed_before_the_next_step():
    steps = [
        CallStep(np.zeros, [3], result=0),
        CallStep(weakref.ref, [FromSlot(0)], result=1),
        ReleaseStep(0),
        CallStep(operator.call, [FromSlot(1)], result=1),
    ]
    assert run(steps, 0, 0) == [None, None]


@pytest.mark.parametrize("counter_type", [int, np.int64])
@pytest.mark.parametrize("bounds", [(0, 3, 1), (7, 0, -3), (2, 2, 1)])
def test_a_counted_loop_follows_range(counter_type, bounds):
    seen = []
    body = [CallStep(seen.append, [FromSlot(3)]), ReleaseStep(1)]
    run([ForStep(3, *map(FromSlot, range(3)), body, counter_type)], *map(np.int64, bounds), None)
    assert seen == list(range(*bounds))
    assert all(type(index) is counter_type for index in seen)


def test_a_while_loop_and_a_branch_follow_the_values_of_the_run():
    def update(function, operand, result=0):
        return CallStep(function, [FromSlot(result), operand], result=result)

    is_odd = SlotFunction(0, lambda number: number % 2)
    rise = [update(operator.mul, 3), update(operator.add, 1)]
    body = [BranchStep(is_odd, rise, [update(operator.floordiv, 2)]), update(operator.add, 1, 1)]
    collatz = [WhileStep([CallStep(operator.ne, [FromSlot(0), 1], result=2)], FromSlot(2), body)]
    assert run(collatz, 27, 0, None) == [1, 111, False]
    assert run(collatz, 1, 0, None) == [1, 0, False]


@pytest.mark.parametrize(
    ("step", "error"),
    [
        (CallStep(operator.truediv, [1, 0]), ZeroDivisionError),
        (CallStep(print, [FromSlot(1)]), IndexError),
        (ReleaseStep(1), IndexError),
        (ForStep(0, 0, 1, 0, []), ValueError),
        (BranchStep(np.zeros(2), []), ValueError),
    ],
)
def test_an_error_ends_the_run(step, error):
    later = []
    with pytest.raises(error):
        run([step, CallStep(later.append, [1])], None)
    assert not later


@pytest.mark.parametrize("loop", [ForStep(0, 0, 2**62, 1, []), WhileStep([], True, [])])
def test_a_loop_lets_other_threads_run_and_stops_at_ctrl_c(loop, request):
    outer = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, outer))
    timer = threading.Timer(0.05, signal.raise_signal, [signal.SIGINT])
    with pytest.raises(KeyboardInterrupt):
        run([CallStep(timer.start), loop], None)
    timer.join()
