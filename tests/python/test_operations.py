"""The kernels as PyTorch operations: their gradients, their bits under each transform, and their newer options."""

import lockstep
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from test_torch import Wrapper

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning", "ignore::FutureWarning")
TABLE = torch.arange(40.0).reshape(5, 8).sin()
LENGTHS, TOKENS = [1, 0, 2, 2, 1], [3, 0, -100, 4, 1, 2]


def turned(x, positions, frequencies):
    angles = positions[:, None, None] * frequencies.to(x.device)
    a, b = x.chunk(2, -1)
    return torch.cat([a * angles.cos() - b * angles.sin(), b * angles.cos() + a * angles.sin()], -1)


def attended(q, k, v, lengths, key_lengths, causal=True, window=0):
    def places(lengths):
        pairs = [(i, back) for i, length in enumerate(lengths) for back in reversed(range(length))]
        return torch.tensor(pairs, device=q.device).T

    (own, own_back), (other, back) = places(lengths), places(key_lengths)
    behind = back - own_back[:, None]
    mask = (own[:, None] == other) & ((behind >= 0) | (not causal)) & ((behind < window) | (not window))
    return F.scaled_dot_product_attention(*(x.transpose(0, 1) for x in (q, k, v)), mask, enable_gqa=True).transpose(
        0, 1
    )


def heads(x):
    return x.unflatten(-1, (-1, 4))


def tokens(x):
    return torch.tensor(TOKENS, device=x.device)


def picked(logits):
    return -F.cross_entropy(logits, tokens(logits), reduction="none")


# Ours and PyTorch's, of x and y, which are 6 by 8, and a vector of 8.
CALLS = {
    "softmax": (lambda x, y, w: lockstep.softmax(x, dim=0, scale=0.5), lambda x, y, w: (x / 2).softmax(0)),
    "log_softmax": (lambda x, y, w: lockstep.log_softmax(x, scale=2), lambda x, y, w: (x * 2).log_softmax(-1)),
    "layer_norm": (lambda x, y, w: lockstep.layer_norm(x, w, y[0]), lambda x, y, w: F.layer_norm(x, [8], w, y[0])),
    "rms_norm": (
        lambda x, y, w: lockstep.rms_norm(x, w[:6], dim=0),
        lambda x, y, w: F.rms_norm(x.T, [6], w[:6], 1e-5).T,
    ),
    "add_layer_norm": (
        lambda x, y, w: torch.cat(lockstep.add_layer_norm(x, y, None, w)),
        lambda x, y, w: torch.cat([F.layer_norm(x + y, [8]) + w, x + y]),
    ),
    "add_rms_norm": (
        lambda x, y, w: lockstep.add_rms_norm(x, y, w)[0],
        lambda x, y, w: F.rms_norm(x + y, [8], w, 1e-5),
    ),
    "silu": (lambda x, y, w: lockstep.silu(x, y), lambda x, y, w: F.silu(x) * y),
    "gelu": (lambda x, y, w: lockstep.gelu(x, y), lambda x, y, w: F.gelu(x, approximate="tanh") * y),
    "erf gelu": (lambda x, y, w: lockstep.gelu(x, approximate="none"), lambda x, y, w: F.gelu(x)),
    "relu_squared": (lambda x, y, w: lockstep.relu_squared(x, y), lambda x, y, w: x.relu().square() * y),
    "arithmetic": (lambda x, y, w: lockstep.mul(lockstep.add(x, w), y[:1]), lambda x, y, w: (x + w) * y[:1]),
    "out": (lambda x, y, w: lockstep.add(x, y, out=torch.empty_like(x)), lambda x, y, w: x + y),
    "split": (lambda x, y, w: lockstep.split(x, [2, 4], dim=0)[1], lambda x, y, w: x[2:]),
    "rope": (
        lambda x, y, w: lockstep.rope(heads(x), 5, base=100, scaling=[2, 0.5]),
        lambda x, y, w: turned(heads(x), torch.arange(5, 11, device=x.device), torch.tensor([0.5, 0.2]).double()),
    ),
    "linear": (lambda x, y, w: lockstep.linear(x, y, w[:6]), lambda x, y, w: F.linear(x, y, w[:6])),
    "token_logprobs": (lambda x, y, w: lockstep.token_logprobs(x, tokens(x), scale=2), lambda x, y, w: picked(2 * x)),
    "head": (lambda x, y, w: lockstep.token_logprobs(x, tokens(x), y), lambda x, y, w: picked(x @ y.T)),
    "attention": (
        lambda x, y, w: lockstep.packed_attention(heads(x), heads(y)[:, :1], heads(y)[:, 1:], LENGTHS),
        lambda x, y, w: attended(heads(x), heads(y)[:, :1], heads(y)[:, 1:], LENGTHS, LENGTHS),
    ),
    "attention in a window": (
        lambda x, y, w: lockstep.packed_attention(
            heads(x)[:3], heads(y), heads(y), [2, 1], key_lengths=[5, 1], window=2
        ),
        lambda x, y, w: attended(heads(x)[:3], heads(y), heads(y), [2, 1], [5, 1], window=2),
    ),
    "attention with no mask": (
        lambda x, y, w: lockstep.packed_attention(heads(x), heads(y), heads(x), LENGTHS, causal=False),
        lambda x, y, w: attended(heads(x), heads(y), heads(x), LENGTHS, LENGTHS, causal=False),
    ),
}


def operands(device="cpu", *batch):
    return [torch.randn(*batch, *shape).to(device) for shape in ((6, 8), (6, 8), (8,))]


def gradients(function, inputs, upstream):
    inputs = [x.detach().requires_grad_() for x in inputs]
    y = function(*inputs)
    return y.detach(), *torch.autograd.grad(y, inputs, upstream.to(y), materialize_grads=True)


@pytest.mark.parametrize("name", CALLS)
def test_values_and_gradients(name, device, monkeypatch):
    monkeypatch.setattr(lockstep._sampling, "CHUNK_LOGITS", 32)
    (ours, theirs), inputs = CALLS[name], operands(device)
    plain = ours(*inputs)
    upstream = torch.randn_like(plain)
    got, want = gradients(ours, inputs, upstream), gradients(theirs, [x.double() for x in inputs], upstream)
    assert torch.equal(got[0], plain) and torch.equal(plain.cpu(), ours(*(x.cpu() for x in inputs)))
    assert (got[0] - want[0]).abs().max() < (2e-2 if "attention" in name else 1e-5)
    assert max((a - b).abs().max() for a, b in zip(got[1:], want[1:], strict=True)) < 2e-5
    halves = gradients(ours, [x.bfloat16() for x in inputs], upstream)
    assert all((a - b).norm() <= 0.05 * b.norm() for a, b in zip(halves, want, strict=True))


def everything(x, y, w):
    return torch.cat([ours(x, y, w).flatten() for ours, _ in CALLS.values()])


def test_compile_keeps_the_bits_and_the_gradients(device):
    inputs = operands(device)
    upstream = torch.randn_like(everything(*inputs))
    got = gradients(torch.compile(everything, fullgraph=True, backend="aot_eager"), inputs, upstream)
    want = gradients(everything, inputs, upstream)
    assert torch.equal(got[0], want[0])
    torch.testing.assert_close(got[1:], want[1:], rtol=1e-4, atol=1e-4)


def test_export_keeps_the_bits():
    (x, y, w), other = operands(), torch.randn(6, 8)
    program = torch.export.export(Wrapper(lambda x: everything(x, y, w)), (x,))
    assert "torch.ops.lockstep.rms_norm" in str(program) and torch.equal(
        program.module()(other), everything(other, y, w)
    )


@pytest.mark.parametrize("dims", [(0, 0, 0), (0, None, None), (None, 0, None), (None, None, 0)])
def test_vmap_keeps_the_bits(dims, monkeypatch):
    monkeypatch.delitem(CALLS, "out")  # of x's shape, which may lack the batch
    inputs = [x[0] if dim is None else x for x, dim in zip(operands("cpu", 3), dims, strict=True)]
    each = [everything(*(x if dim is None else x[i] for x, dim in zip(inputs, dims, strict=True))) for i in range(3)]
    assert torch.equal(torch.vmap(everything, dims)(*inputs), torch.stack(each))


def test_the_kernels_without_gradients_can_be_compiled():
    table, packed = lockstep.Weights(TABLE), lockstep.Weights(np.ones(34 * 4, np.int8), "q8_0", (4, 32))

    def block(x):
        tokens = lockstep.sample(x[:, :5], torch.ones(6), seed=[2**64 - 1, 1, 2, 3, 4, 5], top_k=3, position=7)
        rows = lockstep.embedding(tokens, table, 2)
        product = lockstep.linear_int8(*lockstep.quantize_blocks(rows.repeat(1, 4)), packed)
        others = lockstep.sample(x, seed=2**63), lockstep.token_logprobs(x, tokens, table)
        return product, lockstep.linear(rows, table, x[0, :5]), *lockstep.sampling_softmax(x), *others

    x = torch.randn(6, 8)
    got = torch.compile(block, fullgraph=True, backend="aot_eager")(x)
    assert all(torch.equal(a, b) for a, b in zip(got, block(x), strict=True))
    torch.testing.assert_close(
        *(gradients(f, [x], x[:, :5]) for f in (lambda x: lockstep.linear(x, table), lambda x: x @ TABLE.T))
    )


def test_autocast_gives_matmuls_its_type(device):
    x, weight = torch.randn(6, 8, device=device), torch.randn(5, 8, device=device, requires_grad=True)
    with torch.autocast(device, torch.bfloat16):
        y, normed = lockstep.linear(x, weight), lockstep.rms_norm(x)
    y.sum().backward()
    assert torch.equal(y, lockstep.linear(x.bfloat16(), lockstep.Weights(weight.detach().bfloat16())))
    assert (y.dtype, normed.dtype, weight.grad.dtype) == (torch.bfloat16, torch.float32, torch.float32)


def test_numpy_has_the_options_too():
    x, y, w = operands()
    for call in [
        lambda x, y, w: lockstep.softmax(x, dim=0),
        lambda x, y, w: lockstep.linear(x, y, w[:6]),
        lambda x, y, w: lockstep.token_logprobs(x, (w[:6] > 0) * 1 - (w[:6] > 1) * 9, y),
        lambda x, y, w: lockstep.packed_attention(x[:, None], y[:, None], y[:, None], LENGTHS),
    ]:
        assert call(x.numpy(), y.numpy(), w.numpy()).tobytes() == call(x, y, w).numpy().tobytes()


def test_a_row_with_its_own_settings_samples_as_it_would_alone(device):
    logits, seeds, temperatures = (
        torch.randn(300, 50, device=device),
        [2**64 - 1, *range(299)],
        torch.arange(300) % 3 / 2,
    )
    alone = [
        lockstep.sample(row, t.item(), seed=s, top_k=9, position=4)
        for row, t, s in zip(logits, temperatures, seeds, strict=True)
    ]
    assert torch.equal(lockstep.sample(logits, temperatures, seed=seeds, top_k=9, position=4), torch.stack(alone))
    assert torch.equal(lockstep.sample(logits, [1] * 300, choice=5), lockstep.sample(logits, choice=5))


@pytest.mark.parametrize(
    "scaling",
    [
        {"rope_type": "linear"},
        {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0},
        {"rope_type": "yarn"},
        {"rope_type": "yarn", "truncate": False, "mscale": 1.0, "mscale_all_dim": 0.5},
    ],
)
def test_rope_is_scaled_as_in_transformers(scaling):
    from transformers import LlamaConfig
    from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

    scaling |= {"factor": 8.0, "rope_theta": 5e5, "original_max_position_embeddings": 256}
    config = LlamaConfig(rope_parameters=scaling, head_dim=64, max_position_embeddings=2048)
    frequencies, gain = ROPE_INIT_FUNCTIONS[scaling["rope_type"]](config)
    x = torch.randn(3, 2, 64)
    want = turned(x, torch.arange(200, 203), frequencies.double()) * gain
    assert (lockstep.rope(x, 200, scaling=config.rope_parameters) - want).abs().max() < 1e-4


def test_tokens_must_be_integers():
    with pytest.raises(TypeError, match="give integers"):
        lockstep.token_logprobs(TABLE, torch.full((5,), 1.7))


def test_a_backward_pass_keeps_its_weights_alive():
    x = torch.ones(2, 8, requires_grad=True)
    lockstep.linear(x, lockstep.Weights(TABLE)).sum().backward()
    assert torch.allclose(x.grad[0], TABLE.sum(0), atol=1e-5)
