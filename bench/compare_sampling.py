#!/usr/bin/env python3
"""Time the sampling of one token beside PyTorch, and print a Markdown table. Needs `lockstep` and `torch`."""

import argparse
import statistics
from functools import partial

import lockstep
import torch
from compare_rows import cpu_timer, gpu_timer
from tables import print_row
from torch import Tensor

FILTERS = [(0, 1.0), (50, 1.0), (40, 0.95), (0, 0.9)]
ROUNDS, GPU_CALLS = 11, 50


def torch_sample(logits: Tensor, top_k: int, top_p: float) -> Tensor:
    """The draw is an exponential race too, since that can be captured in a graph."""
    ids = None
    if top_k or top_p < 1:
        logits, ids = logits.topk(top_k) if top_k else logits.sort(descending=True)
    p = logits.softmax(-1)
    if top_p < 1:
        p = p.masked_fill(p.cumsum(-1) - p > top_p, 0)
    place = (p / torch.empty_like(p).exponential_()).argmax(-1, keepdim=True)
    return place if ids is None else ids.gather(-1, place)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--vocabulary", type=int, default=128256)
    options = parser.parse_args()
    logits = 2 * torch.randn(1, options.vocabulary, device=options.device)
    print_row("Top-k", "Top-p", "Lockstep, us", "PyTorch, us", heading=True)
    for top_k, top_p in FILTERS:
        works = [partial(sample, logits, top_k=top_k, top_p=top_p) for sample in (lockstep.sample, torch_sample)]
        timers = [gpu_timer(work, GPU_CALLS) if logits.is_cuda else cpu_timer(work) for work in works]
        rounds = [[timer() for timer in timers] for _ in range(ROUNDS)]
        medians = (1e6 * statistics.median(times) for times in zip(*rounds, strict=True))
        print_row(str(top_k), str(top_p), *(f"{median:,.0f}" for median in medians))


if __name__ == "__main__":
    main()
