import pytest

import pkport as pk

if not pk.get_default_space().is_host:
    pytest.skip("these tensors are on the host", allow_module_level=True)
torch = pytest.importorskip("torch")
X = torch.arange(12.0).reshape(3, 4)


@pytest.fixture
def square():
    return pk.export("square[N, K] = x[N, K] * x[N, K]", ["x=float32[N:64, K:64]"])


def test_a_tensor_goes_in_and_comes_out(square):
    for x in X, X.T, X[:, ::2], X[:0]:
        torch.testing.assert_close(square(x), x * x)
    with pytest.raises(TypeError, match=r"must be float32\[N, K\], not bfloat16\[3, 4\]"):
        square(X.bfloat16())


def test_a_plain_call_refuses_to_drop_a_gradient(square):
    x = X.clone().requires_grad_()
    with pytest.raises(RuntimeError, match="'x' requires a gradient"):
        square(x)
    with torch.no_grad():
        torch.testing.assert_close(square(x), X * X)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_forward_mode_is_refused(square):
    for call in square, square.to_torch():
        with torch.autograd.forward_ad.dual_level(), pytest.raises(RuntimeError, match="gradient"):
            call(torch.autograd.forward_ad.make_dual(X, torch.ones_like(X)))
        with pytest.raises(RuntimeError, match="gradient"):
            torch.func.jvp(call, (X,), (torch.ones_like(X),))


def test_a_custom_op_raises_in_backward_until_it_is_given_a_formula(square):
    op, x = square.to_torch("tests::square"), X.clone().requires_grad_()
    with pytest.raises(RuntimeError, match="no autograd formula"):
        (op(x) + x).sum().backward()
    op.register_autograd(
        lambda context, gradient: 2 * context.saved_tensors[0] * gradient,
        setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
    )
    (gradient,) = torch.autograd.grad(torch.ops.tests.square(x).sum(), x)
    torch.testing.assert_close(gradient, 2 * X)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_torch_compile_takes_a_custom_op_whole_and_for_any_size(square):
    pool = pk.export(
        "t[N, I] = x[N, 2 * I] where I in K // 2; y[N] +=! t[N, I]",
        ["x=float32[N:64, K:64]"],
        outputs=["t", "y"],
    ).to_torch()

    def model(x):
        t, y = pool(x + 1)
        return t * y[:, None]

    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager")
    with torch._dynamo.config.patch(error_on_recompile=True):
        for x in X.clone(), torch.ones(5, 9):
            t = (x + 1)[:, :-1:2]
            torch.testing.assert_close(compiled(x), t * t.sum(1, keepdim=True))
    torch.library.opcheck(pool, (X.T,), test_utils=("test_schema", "test_faketensor"))
    # Unregistered, it is a break in the graph.
    plain = torch.compile(lambda x: square(x + 1) + 1, backend="eager")
    torch.testing.assert_close(plain(X), (X + 1) ** 2 + 1)
