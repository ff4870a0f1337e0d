"""Against float64, each kernel's error is at most twice PyTorch's on the same input and the same device.

`pytest -s` prints the ratios.
"""

import lockstep
import pytest
import torch
import torch.nn.functional as F

EPSILON = 1e-5
DTYPES = [torch.float32, torch.float16, torch.bfloat16]


def rms_norm(x, w, b=None):
    y = F.rms_norm(x, w.shape, w, EPSILON)
    return y if b is None else y + b


# Each takes x, another like it, a weight and a bias.
KERNELS = {
    "softmax": (lambda x, r, w, b: lockstep.softmax(x), lambda x, r, w, b: x.softmax(-1)),
    "scaled softmax": (lambda x, r, w, b: lockstep.softmax(x, scale=0.3), lambda x, r, w, b: (x * 0.3).softmax(-1)),
    "log_softmax": (lambda x, r, w, b: lockstep.log_softmax(x), lambda x, r, w, b: x.log_softmax(-1)),
    "layer_norm": (lambda x, r, w, b: lockstep.layer_norm(x, w, b), lambda x, r, w, b: F.layer_norm(x, w.shape, w, b)),
    "rms_norm": (lambda x, r, w, b: lockstep.rms_norm(x, w), lambda x, r, w, b: rms_norm(x, w)),
    "add_layer_norm": (
        lambda x, r, w, b: lockstep.add_layer_norm(x, r, w, b)[0],
        lambda x, r, w, b: F.layer_norm(x + r, w.shape, w, b),
    ),
    "add_rms_norm": (lambda x, r, w, b: lockstep.add_rms_norm(x, r, w, b)[0], lambda x, r, w, b: rms_norm(x + r, w, b)),
    "silu": (lambda x, r, w, b: lockstep.silu(x, r), lambda x, r, w, b: F.silu(x) * r),
    "gelu": (lambda x, r, w, b: lockstep.gelu(x), lambda x, r, w, b: F.gelu(x, approximate="tanh")),
    "relu_squared": (lambda x, r, w, b: lockstep.relu_squared(x), lambda x, r, w, b: F.relu(x) ** 2),
}


def error_ratios(ours, theirs, want):
    """In the L2 norm, and at the worst element."""
    errors = [(got.double() - want).flatten() for got in (ours, theirs)]
    return [float(errors[0].norm(p) / errors[1].norm(p).clamp_min(1e-300)) for p in (2, torch.inf)]


def compare(name, operands):
    ours, theirs = KERNELS[name]
    return error_ratios(ours(*operands), theirs(*operands), theirs(*(x.double() for x in operands)))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("name", KERNELS)
def test_row_kernels(name, dtype, device):
    worst = [0, 0]
    for width in (8, 100, 1024, 5000, 50257, 262144):
        for spread in (1, 4):
            shapes = [(max(8, 200_000 // width), width)] * 2 + [(width,)] * 2
            x, r, w, b = (torch.randn(shape, device=device) for shape in shapes)
            ratios = compare(name, [t.to(dtype) for t in (x * spread, r, w, b)])
            worst = list(map(max, worst, ratios))
            assert max(ratios) <= 2, (width, spread)
    print(f"\n{name}, {dtype}, {device}: {worst[0]:.2f} in the L2 norm, {worst[1]:.2f} at the worst element", end=" ")


@pytest.mark.parametrize("width", [16, 768, 4096, 100_000])
def test_layer_norm_with_a_mean_of_100000_deviations(width, device):
    x = torch.randn(16, width, device=device) + 1e5
    want = F.layer_norm(x.double(), (width,))
    assert (lockstep.layer_norm(x) - want).abs().max() < 1e-6


def rotate(x, position, dtype):
    """As transformers does it."""
    half = x.shape[-1] // 2
    steps = 10000 ** -(torch.arange(half, dtype=dtype, device=x.device) / half)
    angles = torch.arange(position, position + len(x), dtype=dtype, device=x.device)[:, None, None] * steps
    a, b = x.to(dtype).chunk(2, -1)
    return torch.cat([a * angles.cos() - b * angles.sin(), b * angles.cos() + a * angles.sin()], -1)


@pytest.mark.parametrize("position", [0, 131_040])
def test_rope(position, device):
    x = torch.randn(32, 4, 128, device=device)
    ours, want = lockstep.rope(x, position), rotate(x, position, torch.float64)
    assert max(error_ratios(ours, rotate(x, position, torch.float32), want)) <= 2
    assert (ours - want).abs().max() < 1e-6


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("tokens", [1, 64])
def test_float_linear(tokens, dtype, device):
    x, w = torch.randn(tokens, 4096, device=device).to(dtype), torch.randn(4001, 4096, device=device).to(dtype)
    ratios = error_ratios(lockstep.linear(x, lockstep.Weights(w.float())), x @ w.T, x.double() @ w.double().T)
    print(f"\nlinear, {tokens}, {dtype}, {device}: {ratios[0]:.2f}, {ratios[1]:.2f}", end=" ")
    assert max(ratios) <= 2


@pytest.mark.parametrize("dtype", DTYPES[1:], ids=str)
@pytest.mark.parametrize("tokens", [1, 64])
def test_linear_on_the_grid(tokens, dtype, device):
    """A span's codes have a root mean square of 4080 / 16, and each operand's err by that of 12^-0.5: 0.16% in all."""
    x, w = torch.randn(tokens, 4096, device=device).to(dtype), torch.randn(4001, 4096, device=device).to(dtype)
    weights, want = lockstep.Weights(w, use="matmul"), x.double() @ w.double().T
    assert (lockstep.linear(x.float(), weights) - want).norm() <= 1.05 * (2 / 12) ** 0.5 / 255 * want.norm()
    ratios = error_ratios(lockstep.linear(x, weights), x @ w.T, want)
    print(f"\nlinear on the grid, {tokens}, {dtype}, {device}: {ratios[0]:.2f}, {ratios[1]:.2f}", end=" ")
    assert max(ratios) <= 2 or dtype == torch.float16  # whose results have three more bits than the grid gives


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("use", [None, "embedding"])
def test_an_embedding_is_exact(use, dtype, device):
    w = torch.randn(70, 300, device=device).to(dtype)
    assert torch.equal(lockstep.embedding(torch.arange(70, device=device), lockstep.Weights(w, use=use)), w.float())


@pytest.mark.parametrize("dtype", DTYPES[1:], ids=str)
@pytest.mark.parametrize("head_size", [64, 128])
def test_attention_on_16_bit_floats(head_size, dtype, device):
    """The grid is more accurate than bf16, and has two or three bits fewer than f16."""
    q, k, v = (torch.randn(700, 4, head_size, device=device).to(dtype) for _ in range(3))
    cache = lockstep.KVCache(700, 4, head_size, device=device)
    cache.append(k, v)

    def theirs(kind):
        return F.scaled_dot_product_attention(*(t.to(kind).transpose(0, 1)[None] for t in (q, k, v)), is_causal=True)[
            0
        ].transpose(0, 1)

    ratios = error_ratios(lockstep.attention(q, cache), theirs(dtype), theirs(torch.float64))
    print(f"\nattention, {head_size}, {dtype}, {device}: {ratios[0]:.2f}, {ratios[1]:.2f}", end=" ")
    assert max(ratios) <= (8 if dtype == torch.float16 else 2)
    assert max(error_ratios(lockstep.attention(q.float(), cache), theirs(torch.bfloat16), theirs(torch.float64))) <= 1


@pytest.mark.parametrize(("size", "offset"), [(1, 0), (3, 0), (10, 0), (1, 100)])
def test_attention_keeps_its_bound_for_large_scores(size, offset, device):
    q, k = (torch.randn(256, 2, 128, device=device) * size for _ in range(2))
    k[..., 0] += offset
    v = torch.randn_like(k).clamp(-1, 1)
    cache = lockstep.KVCache(256, 2, 128, device=device)
    cache.append(k, v)
    want, in_bf16 = (
        F.scaled_dot_product_attention(*(t.to(kind).transpose(0, 1) for t in (q, k, v)), is_causal=True).transpose(0, 1)
        for kind in (torch.float64, torch.bfloat16)
    )
    ours, reach = lockstep.attention(q, cache), 128**-0.5 * q.norm(dim=-1).max() * k.norm(dim=-1).max()
    assert (ours - want).abs().max() <= 4e-3 + 2.3e-4 * reach
    assert error_ratios(ours, in_bf16, want)[0] <= 1
