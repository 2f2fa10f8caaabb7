"""PyKokkos's `view=` and `profiler_name` on the standard's functions."""

import pickle

import pytest

import pkport as pk


@pytest.mark.parametrize("function", [pk.sqrt, pk.mean, pk.var])
def test_the_operand_is_given_once_by_position_or_as_view(function):
    x = pk.asarray([4.0, 16.0])
    assert function(view=x).tolist() == function(x).tolist()
    for arguments, keywords in ((), {}), ((x,), {"view": x}):
        with pytest.raises(TypeError, match=f"{function.__name__} takes one number or array"):
            function(*arguments, **keywords)


def test_a_tensor_given_as_view_keeps_its_gradient():
    x = pk.Tensor([4.0, 16.0], requires_grad=True)
    pk.mean(view=pk.sqrt(view=x)).backward()
    assert x.grad.to_numpy().tolist() == [0.125, 0.0625]


@pytest.mark.parametrize("function", [pk.sqrt, pk.add, pk.power, pk.mean, pk.var])
def test_the_functions_can_be_pickled(function):
    assert pickle.loads(pickle.dumps(function)) is function
