"""PyTorch's subclasses, tracers and derivatives. Each gives the right result or raises."""

import lockstep
import pytest
import torch
from test_model import run_script
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing._internal.two_tensor import TwoTensor

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning", "ignore::FutureWarning")
UNSEEN = "no registered operation"

# Each way for a row of 8 floats to reach a kernel.
USES = {
    "first": lockstep.softmax,
    "later": lambda row: lockstep.rms_norm(torch.ones(8), row),
    "out": lambda row: lockstep.softmax(torch.ones(8), out=row),
    "weights": lambda row: lockstep.Weights(row, "f32", (1, 8)),
}


class Tagged(torch.Tensor):
    pass


def freed(x):
    """As FSDP leaves a parameter between uses."""
    row = x[1]
    x.untyped_storage().resize_(0)
    return row


def distributed(x):
    from torch.distributed.tensor import DTensor, Replicate, init_device_mesh
    from torch.testing._internal.distributed.fake_pg import FakeStore

    if not torch.distributed.is_initialized():
        torch.distributed.init_process_group("fake", rank=0, world_size=1, store=FakeStore())
    return DTensor.from_local(x, init_device_mesh("cpu", (1,)), [Replicate()])[1]


def escaped_from_vmap(x):
    rows = []
    torch.vmap(lambda row: rows.append(row) or row)(x)
    return rows[0]


@pytest.mark.parametrize("use", USES.values(), ids=USES)
@pytest.mark.parametrize(
    ("make", "kind", "words"),
    [
        (distributed, TypeError, "DTensor"),
        (lambda x: FakeTensorMode().from_tensor(x)[1], TypeError, "FakeTensor"),
        (lambda x: TwoTensor(x, x + 1)[1], TypeError, "TwoTensor"),
        (lambda x: torch.masked.masked_tensor(x[1], x[1] > 0), TypeError, "MaskedTensor"),
        (lambda x: x[1].to_sparse(), TypeError, "not a dense"),
        (lambda x: x.to_sparse_csr(), TypeError, "not a dense"),
        (lambda x: torch.nested.nested_tensor(list(x)), TypeError, "not a dense"),
        (lambda x: torch.nested.nested_tensor(list(x), layout=torch.jagged), TypeError, "not a dense"),
        (lambda x: x[1].to("meta"), ValueError, "meta"),
        (freed, ValueError, "no memory"),
        (lambda x: torch._efficientzerotensor(x.shape)[1], (ValueError, RuntimeError), "memory|storage"),
        (lambda x: torch._to_functional_tensor(x[1]), (ValueError, RuntimeError), "memory|storage"),
        (escaped_from_vmap, RuntimeError, "vmap|storage"),
    ],
)
def test_a_tensor_that_is_not_its_memory_is_refused(use, make, kind, words):
    row = make(torch.randn(2, 8))
    with pytest.raises(kind, match=words):
        use(row)


def test_a_subclass_that_only_adds_to_a_tensor_works():
    x = torch.randn(2, 8)
    for other in (x.as_subclass(Tagged), torch.nn.Parameter(x, requires_grad=False)):
        assert torch.equal(lockstep.softmax(other[1]), lockstep.softmax(x[1]))


def test_a_negative_view_is_written_as_its_values():
    x, out = torch.randn(8), torch.zeros(8, dtype=torch.complex64).conj().imag
    assert out.is_neg() and torch.equal(lockstep.softmax(x, out=out), lockstep.softmax(x))


def test_a_default_device_is_not_a_trace():
    x = torch.randn(8)
    with torch.device("meta"):
        y = lockstep.sample(x, 0)
    assert y == x.argmax()


class Wrapper(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


TRACERS = {
    "make_fx": lambda f, x: make_fx(lambda x: f(x))(x),
    "make_fx fake": lambda f, x: make_fx(lambda x: f(x), tracing_mode="fake")(x),
    "make_fx pre_dispatch": lambda f, x: make_fx(lambda x: f(x), pre_dispatch=True)(x),
    # What torch.jit.trace calls, in the versions that still have it.
    "jit.trace": lambda f, x: torch._C._create_function_from_trace("f", f, (x,), lambda _: "", True, False, ["x"]),
    "export": lambda f, x: torch.export.export(Wrapper(f), (x,), strict=False).module(),
    "functionalize": lambda f, x: torch.func.functionalize(f),
    "vmap": lambda f, x: torch.vmap(f),
}


@pytest.mark.parametrize("trace", TRACERS.values(), ids=TRACERS)
def test_a_trace_sees_an_operation_and_refuses_a_cache(trace):
    first, second = torch.randn(2, 4, 8)
    assert torch.equal(trace(lockstep.softmax, first)(second), lockstep.softmax(second))
    cache = lockstep.KVCache(8, 1, 8)
    with pytest.raises(RuntimeError, match=UNSEEN):
        trace(lambda x: cache.append(x.view(-1, 1, 8), x.view(-1, 1, 8)) or x, first)(second)


def test_the_first_call_may_be_a_compiled_one():
    script = """
import torch
x = torch.randn(4, 8)
print(torch.equal(torch.compile(lockstep.softmax, fullgraph=True, backend="eager")(x), lockstep.softmax(x)))
"""
    assert run_script("assert 'torch' not in sys.modules" + script).stdout == "True\n"


@pytest.mark.parametrize("use", [USES["weights"], lambda row: lockstep.softmax(torch.ones(8), scale=row[0].abs())])
def test_a_gradient_that_would_be_lost_is_refused(use):
    row = torch.randn(8, requires_grad=True)
    with pytest.raises(RuntimeError, match=r"requires a gradient.*detach"):
        use(row)
    with torch.no_grad():
        use(row)


@pytest.mark.parametrize("use", [USES["first"], USES["later"]])
def test_a_tangent_is_refused(use):
    row = torch.randn(8)
    with forward_ad.dual_level():
        use(row.clone())
        for primal in (row, row.clone().requires_grad_()):
            with pytest.raises(RuntimeError, match="forward-mode"):
                use(forward_ad.make_dual(primal, row))
    with pytest.raises(RuntimeError, match="forward-mode"):
        torch.func.jacfwd(use)(row)


def test_autograd_sees_a_write():
    x, weight = torch.randn(2, 8), torch.nn.Parameter(torch.ones(8))
    loss = (x * weight).sum()
    lockstep.softmax(x[0], out=x[0])
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
