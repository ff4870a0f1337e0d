#!/usr/bin/env python3
"""Time 16-bit Llama models on a GPU beside PyTorch, and print them as Markdown. Needs `torch`.

The peer stands in for vLLM and SGLang: bf16 on cuBLAS and cuDNN's attention, with a contiguous cache, compiled and
replayed as one CUDA graph. Like `lockstep bench`, it has random weights and makes logits for a sequence's last token.
"""

import argparse
import statistics
from dataclasses import dataclass
from pathlib import Path

import torch
from chart import Series, draw_bars
from tables import file_starting_with, print_row, run_json
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

F = torch.nn.functional
VOCABULARY, HEADS, KV_HEADS, ROUNDS = 128256, 32, 8, 5


@dataclass
class Shape:
    title: str
    name: str
    hidden: int
    intermediate: int
    layers: int


@dataclass
class Work:
    heading: str
    sequences: int
    tokens: int  # of each, in one pass
    depth: int  # already in its cache


SHAPES = [Shape("Llama 3.2 1B", "llama-3.2-1b", 2048, 8192, 16), Shape("Llama 3.1 8B", "llama-3.1-8b", 4096, 14336, 32)]
WORK = [
    Work("Prefill 512", 1, 512, 0),
    Work("Prefill 4,096", 1, 4096, 0),
    Work("Prefill 16,384", 1, 16384, 0),
    Work("32 sequences", 32, 1, 1024),
    Work("128 sequences", 128, 1, 1024),
]


def noise(*sizes: int) -> Tensor:
    return torch.randn(sizes, device="cuda", dtype=torch.bfloat16) * sizes[-1] ** -0.5


def rotated(x: Tensor, angles: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    cos, sin = angles
    return torch.cat((first * cos - second * sin, second * cos + first * sin), -1)


def layer(
    x: Tensor, branch: Tensor, weights: list[Tensor], keys: Tensor, values: Tensor, angles: Tensor
) -> tuple[Tensor, Tensor]:
    """The last branch is added by the next layer, where it fuses with a norm."""
    attention_norm, qkv, output, ffn_norm, gate_up, down = weights
    sequences, tokens, hidden = x.shape
    x = x + branch
    heads = F.linear(F.rms_norm(x, [hidden], attention_norm), qkv).view(sequences, tokens, -1, hidden // HEADS)
    q, k, v = heads.transpose(1, 2).split([HEADS, KV_HEADS, KV_HEADS], 1)
    keys[:, :, -tokens:], values[:, :, -tokens:] = rotated(k, angles), v
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        attended = F.scaled_dot_product_attention(
            rotated(q, angles), keys, values, is_causal=tokens > 1, enable_gqa=True
        )
    x = x + F.linear(attended.transpose(1, 2).reshape(x.shape), output)
    gate, up = F.linear(F.rms_norm(x, [hidden], ffn_norm), gate_up).chunk(2, -1)
    return x, F.linear(F.silu(gate) * up, down)


def peer_rate(shape: Shape, work: Work) -> float:
    hidden, size = shape.hidden, shape.hidden // HEADS
    sizes = [
        (hidden,),
        ((HEADS + 2 * KV_HEADS) * size, hidden),
        (hidden, hidden),
        (hidden,),
        (2 * shape.intermediate, hidden),
        (hidden, shape.intermediate),
    ]
    cache = work.sequences, KV_HEADS, work.depth + work.tokens, size
    layers = [([noise(*s) for s in sizes], noise(*cache), noise(*cache)) for _ in range(shape.layers)]
    head, angles = noise(VOCABULARY, hidden), noise(2, work.tokens, size // 2)
    ids = torch.randint(VOCABULARY, (work.sequences, work.tokens), device="cuda")

    compiled = torch.compile(layer, dynamic=False, fullgraph=True)

    def forward() -> Tensor:
        x = F.embedding(ids, head)
        branch = torch.zeros_like(x)
        for weights, keys, values in layers:
            x, branch = compiled(x, branch, weights, keys, values, angles)
        return F.linear(F.rms_norm(x[:, -1] + branch[:, -1], [hidden]), head).argmax(-1)

    forward()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        forward()
    milliseconds = []
    for _ in range(1 + ROUNDS):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        milliseconds.append(start.elapsed_time(end))
    return float(work.sequences * work.tokens * 1000 / statistics.median(milliseconds[1:]))


def own_rate(program: Path, shape: Shape, work: Work) -> float:
    half, options = "prefill", f"-p {work.tokens} -n 0 --repeat 3"
    if work.depth:
        half, options = "decode", f"-p 0 -n 64 --repeat 3 --depth {work.depth} --sequences {work.sequences}"
    figures = run_json(program, "bench", f"shape:{shape.name}:f16", "--device", "cuda", "--json", *options.split())
    return float(figures[f"{half}_tok_s"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--chart", type=file_starting_with(b"<svg"), metavar="FILE.svg", help="where to draw the chart")
    options = parser.parse_args()
    program, gpu = options.build.absolute() / "lockstep", torch.cuda.get_device_name()
    panels = {work.heading: [Series("Lockstep", []), Series("PyTorch", [])] for work in WORK}
    print(f"{gpu}. Lockstep / PyTorch {torch.__version__}:\n")
    print_row("Model", *panels, heading=True)
    for shape in SHAPES:
        for work, (own, peer) in zip(WORK, panels.values(), strict=True):
            with torch.no_grad():
                peer.figures.append(peer_rate(shape, work))
            torch.compiler.reset()
            torch.cuda.empty_cache()
            own.figures.append(own_rate(program, shape, work))
        print_row(
            shape.title, *(f"**{own.figures[-1]:,.0f}** / {peer.figures[-1]:,.0f}" for own, peer in panels.values())
        )
    if options.chart:
        title = f"Tokens a second with 16-bit weights on an {gpu}"
        options.chart.write_text(draw_bars(title, [shape.title for shape in SHAPES], panels))


if __name__ == "__main__":
    main()
