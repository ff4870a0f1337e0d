"""PyTorch's own samples for the operations that Lockstep has, forward and backward. `pytest -s` prints the counts."""

import lockstep
import pytest
import torch
from lockstep.torch import functional
from torch.testing._internal.common_methods_invocations import op_db


def split(x, sizes, dim=0):
    sizes = [min(sizes, x.shape[dim] - i) for i in range(0, x.shape[dim], sizes)] if isinstance(sizes, int) else sizes
    return lockstep.split(x, sizes, dim=dim)


def embedding(table, ids, **_):
    """The options are for gradients, which Weights lack, or else PyTorch has already applied them to the table."""
    return lockstep.embedding(ids, lockstep.Weights(table.detach())).to(table.dtype)


NAMES = "softmax log_softmax add mul layer_norm rms_norm silu gelu linear scaled_dot_product_attention"
OURS = {name: getattr(functional, name) for name in NAMES.split()}
OURS |= {"split": split, "split_with_sizes": split, "embedding": embedding}
OPS = [op for op in op_db if op.name.removeprefix("nn.functional.") in OURS and op.variant_test_name != "complex"]


def is_refused(options):
    return options.get("dtype") == torch.float64 or options.get("dropout_p") or options.get("attn_mask") is not None


def widened(value):
    is_float = isinstance(value, torch.Tensor) and value.is_floating_point()
    return value.detach().double().requires_grad_() if is_float else value


def joined(result):
    return torch.cat([part.flatten() for part in ([result] if isinstance(result, torch.Tensor) else result)])


def allowed_error(name, dtype, want, q, k=None, v=None, *_):
    """As docs/kernels.md has them, and a rounding to the type."""
    rounding = torch.finfo(dtype).eps * want.abs()
    if name == "scaled_dot_product_attention":
        longest = q.norm(dim=-1).max() * k.norm(dim=-1).max()
        return rounding + (5e-3 + 2.3e-4 * q.shape[-1] ** -0.5 * longest) * v.abs().max()
    if name == "linear" and dtype != torch.float32 and want.numel():
        return rounding + 1e-3 * q.norm(dim=-1).max() * k.norm(dim=-1).max()
    return rounding + 1e-5 + 1.3e-6 * want.abs()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("op", OPS, ids=lambda op: f"{op.name} {op.variant_test_name}".strip())
def test_samples(op, dtype, device):
    name, passed, refused = op.name.removeprefix("nn.functional."), 0, 0
    for sample in op.sample_inputs(device, dtype, requires_grad=True):
        inputs, options = [sample.input, *sample.args], sample.kwargs
        if is_refused(options):
            with pytest.raises((TypeError, NotImplementedError)):
                OURS[name](*inputs, **options)
            refused += 1
            continue
        wide = [widened(x) for x in inputs]
        want = op(*wide, **options)
        if name == "embedding":
            inputs[0] = wide[0].to(dtype)
        got = OURS[name](*inputs, **options)
        assert [(x.shape, x.dtype) for x in (got if name.startswith("split") else [got])] == [
            (x.shape, dtype) for x in (want if name.startswith("split") else [want])
        ]
        got, want = joined(got), joined(want)
        assert ((got - want).abs() <= allowed_error(name, dtype, want, *wide)).all(), sample
        if dtype == torch.float32 and name != "embedding":
            upstream = torch.randn_like(got)
            found, true = (
                joined(torch.autograd.grad(y, [x for x in given if getattr(x, "requires_grad", False)], upstream.to(y)))
                for y, given in ((got, inputs), (want, wide))
            )
            assert (found - true).norm() <= 1e-5 + 1e-4 * true.norm(), sample
        passed += 1
    print(f"\nOpInfo {name} {dtype} {device}: {passed} passed, {refused} refused")
    assert passed + refused
