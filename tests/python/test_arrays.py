"""The package's side of a call: kinds of array, strides, streams, threads and refusals."""

import ctypes
import multiprocessing
import pickle
import platform
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import lockstep
import numpy as np
import pytest
import torch
from program import HANG_SECONDS


def same(a, b):
    a, b = (torch.as_tensor(x).cpu().contiguous() for x in (a, b))
    return (
        a.shape == b.shape
        and a.dtype == b.dtype
        and torch.equal(a.view(-1).view(torch.int8), b.view(-1).view(torch.int8))
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_numpy_and_torch_give_their_own_kind_and_the_same_bits(dtype, device):
    x = torch.randn(2, 3, 20000).numpy().astype(dtype)
    w = x[0, 0].astype(np.float32)
    ours = lockstep.layer_norm(x, w, x[0, 1])
    assert type(ours) is np.ndarray and ours.dtype == dtype
    theirs = lockstep.layer_norm(*(torch.from_numpy(a).to(device) for a in (x, w, x[0, 1])))
    assert theirs.device.type == device and same(ours, theirs)


VIEWS = [
    lambda x: x[:, :, 3:9],
    lambda x: x[::2],
    lambda x: x[:, 1],
    lambda x: x[:, :2, :5],
    lambda x: x[..., ::3],
    lambda x: x.swapaxes(0, 2),
    lambda x: x.swapaxes(0, 1),
    lambda x: x[1:2, :, 4:5],
    lambda x: x[0, 0, 0:1].reshape(()),
    lambda x: x[:0],
    lambda x: x[..., :0],
]


@pytest.mark.parametrize("view", VIEWS)
def test_any_strides(view, device):
    x = torch.randn(4, 6, 12, device=device)
    want = lockstep.softmax(view(x).clone(memory_format=torch.contiguous_format))
    assert same(lockstep.softmax(view(x)), want) and same(lockstep.softmax(view(x.cpu().numpy())), want)
    out = torch.zeros_like(x)
    target = view(out)
    assert lockstep.softmax(view(x), out=target) is target and same(target, want)
    assert out.count_nonzero() == want.numel()


def test_awkward_arrays():
    x = torch.randn(5, 8).numpy()
    want = lockstep.softmax(x)
    unaligned = np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(5, 8)
    for other in (
        unaligned,
        x.astype(">f4"),
        np.frombuffer(x.tobytes(), np.float32).reshape(5, 8),
        np.asfortranarray(x),
    ):
        assert same(lockstep.softmax(other), want)
    assert same(lockstep.softmax(x[::-1]), want[::-1].copy())
    assert same(lockstep.softmax(np.broadcast_to(x[0], (3, 8))), want[[0, 0, 0]])
    assert same(lockstep.softmax(torch.from_numpy(x[:1]).expand(3, 8)), want[[0, 0, 0]])
    assert same(lockstep.softmax(torch.complex(torch.zeros(5, 8), -torch.from_numpy(x)).conj().imag), want)


def test_rows_with_gaps_are_used_where_they_lie():
    x = torch.randn(4, 16).numpy()
    with pytest.raises(ValueError, match="overlaps"):  # which a copy would not
        lockstep.softmax(x[:, :8], out=x[:, 4:12])
    want = lockstep.softmax(x[:, :8])
    lockstep.softmax(x[:, :8], out=x[:, :8])
    assert same(x[:, :8], want)


X = np.ones((2, 8), np.float32)


@pytest.mark.parametrize(
    ("call", "kind", "words"),
    [
        (lambda: lockstep.softmax([1.0]), TypeError, "list is not an array"),
        (lambda: lockstep.softmax(X.astype(np.float64)), TypeError, "float32"),
        (lambda: lockstep.softmax(X.astype(np.int32)), ValueError, "x is int32"),
        (lambda: lockstep.softmax(np.ma.masked_array(X)), TypeError, "plain NumPy"),
        (lambda: lockstep.softmax(torch.ones(2, device="meta")), ValueError, "meta"),
        (lambda: lockstep.softmax(X, out=np.broadcast_to(X, X.shape)), ValueError, "read-only"),
        (lambda: lockstep.rms_norm(X, torch.ones(8)), TypeError, "weight is a Tensor"),
        (lambda: lockstep.rms_norm(X, X[0, :7]), ValueError, r"weight has the shape \(7,\); it must be \(8,\)"),
        (lambda: lockstep.rms_norm(X, eps=-1), ValueError, "epsilon"),
        (lambda: lockstep.rms_norm(X, c4_channels=8), ValueError, "not C4"),
        (lambda: lockstep.add_rms_norm(X, X.T), ValueError, "residual"),
        (lambda: lockstep.sample(X, seed=-1), ValueError, "seed"),
        (lambda: lockstep.split(X, [3, 4]), ValueError, "add up to 7"),
        (lambda: lockstep.rope(X), ValueError, "tokens, heads"),
        (lambda: lockstep.embedding(np.arange(1), X), TypeError, "lockstep.Weights"),
        (lambda: lockstep.linear(X, X[0]), ValueError, "outputs, inputs"),
        (lambda: lockstep.linear(X, X, X[0]), ValueError, "bias has the shape"),
        (lambda: lockstep.gelu(X, approximate="erf"), ValueError, "'none' for erf"),
        (lambda: lockstep.sample(X, seed=[1]), ValueError, "seed has the shape"),
        (lambda: lockstep.sample(X, seed=[1, -1]), ValueError, "seed is -1"),
        (lambda: lockstep.sample(X, [1, -1]), ValueError, "temperature"),
        (lambda: lockstep.rope(X[None], scaling=[1]), ValueError, "4 pairs"),
        (lambda: lockstep.rope(X[None], scaling={"rope_type": "dynamic"}), ValueError, "divisor"),
        (lambda: lockstep.packed_attention(*[X[:, None]] * 3, [1, 2]), ValueError, "add up to 3"),
        (lambda: lockstep.packed_attention(*[X[:, None]] * 3, window=1, causal=False), ValueError, "window"),
        (lambda: lockstep.Weights(bytes(17), "q4_0", (1, 32)), ValueError, "18 bytes"),
        (lambda: lockstep.Weights(X, use="linear"), ValueError, "no use 'linear'"),
        (lambda: lockstep.linear(X, lockstep.Weights(X, use="embedding")), ValueError, "only for embedding"),
        (lambda: lockstep.embedding(np.arange(1), lockstep.Weights(X, use="matmul")), ValueError, "only for matmul"),
        (lambda: lockstep.KVCache(8, 1, 600), ValueError, "512"),
        (lambda: lockstep.attention(X[None], lockstep.KVCache(8, 1, 8)), ValueError, "append"),
        (lambda: lockstep.KVCache(1, 1, 8).append(X[:, None], X[:, None]), ValueError, "holds 1"),
        (lambda: lockstep.KVCache(2, 1, 8).append(X[:, None][:, :0], X[:, None][:, :0]), ValueError, "0 heads"),
        (lambda: lockstep.softmax(X, scale=np.ma.masked_array(2.0, True)), TypeError, "plain NumPy"),
        (lambda: pickle.dumps(lockstep.Weights(X)), TypeError, "Weights cannot be pickled"),
        (lambda: lockstep.set_cpu("cpu:abacus"), ValueError, "abacus"),
    ],
)
def test_refusals(call, kind, words):
    with pytest.raises(kind, match=words):
        call()


def everything(x, ids, device):
    """Each function once, on x of the shape (6, 256)."""
    heads = x.reshape(6, 4, 64)
    cache = lockstep.KVCache(6, 2, 64, window=4, device=device)
    cache.append(heads[:, :2], heads[:, 2:])
    weights = WEIGHTS[device]
    return [
        lockstep.log_softmax(x, scale=0.5),
        *lockstep.add_layer_norm(x, x, x[0], x[1]),
        *lockstep.add_rms_norm(x.reshape(-1, 3, 4), x.reshape(-1, 3, 4), c4_channels=510),
        *lockstep.sampling_softmax(x, 0.7),
        lockstep.sample(x, 0.9, top_k=20, top_p=0.9, seed=2**63, position=ids),
        lockstep.gelu(lockstep.relu_squared(lockstep.silu(x, x))),
        lockstep.mul(lockstep.add(x, x[0]), x),
        *lockstep.split(x, [100, 0, 156]),
        lockstep.rope(heads, ids, base=5e5, interleaved=True),
        lockstep.attention(lockstep.rope(heads, 3), cache),
        *lockstep.quantize_blocks(x, 256),
        lockstep.linear(x, weights),
        lockstep.linear_int8(*lockstep.quantize_tokens(x), weights),
        lockstep.embedding(ids, weights, 2.0),
    ]


WEIGHTS = {}


def inputs(device):
    for place in {"cpu", device} - set(WEIGHTS):
        WEIGHTS[place] = lockstep.Weights(
            bytes([0x12, 0x49, 0xA6, 0x81, 0x60] * 64), "i2_s", (5, 256), scales=[1, 2, 3, 4, 5], device=place
        )
    return torch.randn(6, 256, device=device), torch.tensor([4, 0, 9, 2, 2, 1], device=device)


def test_every_function_agrees_with_numpy_on_every_cpu(device):
    x, ids = inputs(device)
    got = everything(x, ids, device)
    for cpu in [name for name in lockstep.devices() if name.startswith("cpu")][::-1]:
        lockstep.set_cpu(cpu)
        want = everything(x.cpu().numpy(), ids.cpu().numpy(), "cpu")
        assert [i for i, pair in enumerate(zip(got, want, strict=True)) if not same(*pair)] == []
    assert same(got[-3], got[-2])


def test_c4_is_the_row_major_result():
    x, weight = torch.randn(5, 10), torch.randn(10)

    def to_c4(t):
        return torch.nn.functional.pad(t, (0, 2)).view(5, 3, 4).transpose(0, 1)

    assert same(lockstep.layer_norm(to_c4(x), weight, c4_channels=10), to_c4(lockstep.layer_norm(x, weight)))


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_a_graph_captures_every_function_on_the_current_stream(device):
    x, ids = inputs(device)
    wide = [torch.randn(shape, device=device) for shape in ((64, 50257), (1, 300_000))]

    def work():
        return everything(x, ids, device) + [lockstep.softmax(t) for t in wide]

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):  # which refuses any waiting or allocating, and any other stream
        captured = work()
    for t in (x, *wide):
        t.normal_()
    ids += 1
    graph.replay()
    assert all(same(*pair) for pair in zip(captured, work(), strict=True))


def test_the_gil_is_released():
    """Threads are never made to take turns here, so the other can run during a call only if the call lets it."""
    x, go, ran = np.ones((4096, 1024), np.float32), threading.Event(), []
    out = np.empty_like(x)
    other = threading.Thread(target=lambda: go.wait() and ran.append(True))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        other.start()
        go.set()
        for _ in range(1000):
            if not ran:
                lockstep.softmax(x, out=out)
        assert ran
    finally:
        sys.setswitchinterval(interval)
        other.join()


def test_threads_may_append_to_one_cache():
    cache, ones = lockstep.KVCache(4096, 8, 128), np.ones((64, 8, 128), np.float32)
    cache._memory[:] = -1  # NaN, wherever nothing is stored
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: cache.append(ones, ones), range(64)))
    assert len(cache) == 4096
    assert np.allclose(lockstep.attention(ones[:1], cache), 1, atol=1e-2)


def test_a_forked_child_may_drop_what_its_parent_opened():
    script = """
import lockstep, numpy, os, sys
lockstep.set_num_threads(3)
weights = lockstep.Weights(numpy.ones((4, 32), "f"))
lockstep.set_num_threads(2)
if os.fork() == 0:
    cache = lockstep.KVCache(1, 1, 32)
    cache.append(*numpy.ones((2, 1, 1, 32), "f"))
    y = lockstep.linear(numpy.ones(32, "f"), weights)
    del weights
    sys.exit(int((y != 32).any()))
sys.exit(os.wait()[1] != 0)
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=HANG_SECONDS)


def test_a_forked_child_gets_threads_of_its_own():
    x = torch.randn(64, 4096).numpy()
    lockstep.set_num_threads(3)
    want = lockstep.softmax(x)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert same(pool.apply(lockstep.softmax, (x,)), want)


def test_the_example_runs_without_torch():
    example = Path(__file__).parents[2] / "examples" / "decoder_step.py"
    script = f"import runpy, sys; sys.modules['torch'] = None; runpy.run_path({str(example)!r})"
    assert (
        "same bits"
        in subprocess.run([sys.executable, "-c", script], check=True, stdout=subprocess.PIPE, text=True).stdout
    )


def test_numbers_are_rounded_to_nearest_in_any_mode():
    downward = 0x400 if platform.machine() == "x86_64" else 0x800000
    x, codes = torch.randn(4, 512).numpy(), bytes(range(128))

    def results():
        return lockstep.softmax(x, scale=0.1), lockstep.linear(x, lockstep.Weights(codes, "i2_s", (1, 512), scales=0.1))

    want, set_rounding = results(), ctypes.CDLL(None).fesetround
    assert set_rounding(downward) == 0
    try:
        got = results()
    finally:
        set_rounding(0)
    assert all(map(same, got, want))


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_negative_positions_undo_rope(dtype, device):
    x, positions = torch.randn(3, 2, 64, device=device), torch.tensor([1, 5, 100_000], dtype=dtype, device=device)
    assert torch.allclose(lockstep.rope(lockstep.rope(x, positions), -positions), x, atol=1e-5)


def test_flags_and_scalars_may_come_from_arrays():
    x = torch.randn(3, 2, 8)
    assert same(lockstep.rope(x, 5, interleaved=np.True_), lockstep.rope(x, 5, interleaved=True))
    assert same(lockstep.rope(x, torch.tensor(5)), lockstep.rope(x, 5))
    assert same(lockstep.add(x, x[:1, :1]), x + x[:1, :1])


@pytest.mark.parametrize("description", [("bf16", (4, 32)), (None, (32, 4))])
def test_a_float_matrix_is_not_reinterpreted(description):
    with pytest.raises(ValueError, match="the data is f16"):
        lockstep.Weights(np.ones((4, 32), "float16"), *description)
