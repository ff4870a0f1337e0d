#!/usr/bin/env python3
"""Time softmax and the norms beside PyTorch, eager and compiled, and beside a plain copy.

Prints a Markdown table and can draw the chart for the docs. Every contender allocates its result, as callers do. They
take turns in short rounds, so that a machine whose speed drifts treats them alike. Needs `lockstep` and `torch`.
"""

import argparse
import ctypes
import json
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

import lockstep
import torch
from chart import Series, draw
from ratios import median_interval
from tables import file_starting_with

F = torch.nn.functional
WIDTHS = [32, 128, 1024, 4096, 16384, 50257, 131072, 262144]
ROUND_SECONDS = 0.01
EPSILON = 1e-5
Work = Callable[[], object]


def torch_add_rms_norm(x: Any, r: Any, w: Any, b: Any) -> Any:
    total = x + r
    return F.rms_norm(total, w.shape, w, EPSILON), total


@dataclass
class Kernel:
    """Both take (x, residual, weight, bias)."""

    ours: Callable[[Any, Any, Any, Any], object]
    theirs: Callable[[Any, Any, Any, Any], object]
    operands: int = 2


KERNELS = {
    "softmax": Kernel(lambda x, r, w, b: lockstep.softmax(x), lambda x, r, w, b: torch.softmax(x, -1)),
    "log_softmax": Kernel(lambda x, r, w, b: lockstep.log_softmax(x), lambda x, r, w, b: torch.log_softmax(x, -1)),
    "layer_norm": Kernel(
        lambda x, r, w, b: lockstep.layer_norm(x, w, b), lambda x, r, w, b: F.layer_norm(x, w.shape, w, b)
    ),
    "rms_norm": Kernel(
        lambda x, r, w, b: lockstep.rms_norm(x, w), lambda x, r, w, b: F.rms_norm(x, w.shape, w, EPSILON)
    ),
    "add_rms_norm": Kernel(lambda x, r, w, b: lockstep.add_rms_norm(x, r, w), torch_add_rms_norm, operands=4),
}


@dataclass
class Result:
    kernel: str
    rows: int
    columns: int
    microseconds: dict[str, float]
    share: dict[str, float]  # of the copy's bandwidth
    speedup: tuple[float, float, float]  # over eager PyTorch: the median, and its 90% interval


def keep_freed_memory() -> None:
    """Or glibc gives each large result fresh pages, and the page faults are all that gets timed."""
    trim_threshold, mmap_max = -1, -4
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "mallopt"):
        libc.mallopt(trim_threshold, -1)
        libc.mallopt(mmap_max, 0)


def cpu_timer(work: Work) -> Callable[[], float]:
    def once(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            work()
        return (time.perf_counter() - start) / calls

    def round_of_calls() -> float:
        time.sleep(2 * ROUND_SECONDS)  # until the other side's threads stop spinning
        return once(1 + int(ROUND_SECONDS / min(once(1), once(1))))

    work()
    return round_of_calls


def gpu_timer(work: Work, calls: int) -> Callable[[], float]:
    """Replays a graph, so that Python's own time is not counted."""
    work()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(calls):
            work()
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))

    def replay() -> float:
        graph.replay()
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) / 1000 / calls

    return replay


def measure(name: str, rows: int, columns: int, options: argparse.Namespace) -> Result:
    kernel = KERNELS[name]
    shapes = [(rows, columns)] * 2 + [(columns,)] * 2
    operands = [torch.randn(shape, dtype=getattr(torch, options.dtype), device=options.device) for shape in shapes]
    x, copied = operands[0], torch.empty_like(operands[0])
    works: dict[str, Work] = {"lockstep": lambda: kernel.ours(*operands), "eager": lambda: kernel.theirs(*operands)}
    if options.compile:
        torch.compiler.reset()
        compiled = torch.compile(kernel.theirs, dynamic=False)
        works["compiled"] = lambda: compiled(*operands)
    works["copy"] = lambda: copied.copy_(x)
    if x.is_cuda:  # in a graph `copy_` goes to the copy engine, which a kernel outruns
        works["other copy"] = lambda: torch.neg(x, out=copied)
    else:
        works["other copy"] = lambda: lockstep.split(x.view(options.threads, -1), [x.numel() // options.threads])

    calls = max(4, min(200, (1 << 28) // x.numel()))
    timers = {who: gpu_timer(work, calls) if x.is_cuda else cpu_timer(work) for who, work in works.items()}
    rounds = [{who: timer() for who, timer in timers.items()} for _ in range(options.rounds)]
    for r in rounds:
        r["copy"] = min(r["copy"], r.pop("other copy"))
    return Result(
        name,
        rows,
        columns,
        {who: 1e6 * statistics.median(r[who] for r in rounds) for who in rounds[0]},
        {who: statistics.median(r["copy"] * kernel.operands / 2 / r[who] for r in rounds) for who in rounds[0]},
        median_interval([r["eager"] / r["lockstep"] for r in rounds]),
    )


def table_row(result: Result, contenders: list[str]) -> str:
    middle, low, high = result.speedup
    cells = [result.kernel, f"{result.rows:,} x {result.columns:,}", f"{result.microseconds['lockstep']:.1f}"]
    cells += [f"{result.share[who]:.0%}" for who in contenders]
    return f"| {' | '.join(cells)} | {middle:.2f} ({low:.2f} to {high:.2f}) |"


def chart(results: list[Result], contenders: list[str], title: str) -> str:
    labels = {"lockstep": "Lockstep", "eager": "PyTorch", "compiled": "torch.compile"}
    panels = {
        name: [Series(labels[who], [100 * r.share[who] for r in results if r.kernel == name]) for who in contenders]
        for name in dict.fromkeys(r.kernel for r in results)
    }
    return draw(title, list(dict.fromkeys(r.columns for r in results)), panels)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kernels", nargs="*", metavar="KERNEL", help=f"of {', '.join(KERNELS)}; default: all")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--dtype", choices=["float32", "float16", "bfloat16"], default="bfloat16")
    parser.add_argument("--columns", type=int, nargs="+", default=WIDTHS)
    parser.add_argument("--elements", type=int, help="in an operand; default: 2^28 on a GPU, 2^26 on a CPU")
    parser.add_argument("--threads", type=int, default=lockstep.get_num_threads())
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--no-compile", dest="compile", action="store_false", help="leave out torch.compile")
    parser.add_argument("--chart", type=file_starting_with(b"<svg"), metavar="F.svg")
    parser.add_argument("--json", type=file_starting_with(b'[{"'), metavar="F.json")
    options = parser.parse_args()
    if unknown := set(options.kernels) - set(KERNELS):
        parser.error(f"there is no kernel {unknown.pop()}")
    return options


def main() -> None:
    options = parse_options()
    on_cpu = options.device == "cpu"
    elements = options.elements or 1 << (26 if on_cpu else 28)
    keep_freed_memory()
    torch.set_num_threads(options.threads)
    lockstep.set_num_threads(options.threads)
    where = f"CPU, {options.threads} threads" if on_cpu else torch.cuda.get_device_name(options.device)
    title = f"Percent of copy bandwidth: {options.dtype}, {where}, PyTorch {torch.__version__}"
    contenders = ["lockstep", "eager", *["compiled"] * options.compile]
    print(f"{title}\n\n| Kernel | Shape | us | {' | '.join(contenders)} | Times eager |")
    print("| --- " * (4 + len(contenders)) + "|")

    results = []
    for name in options.kernels or KERNELS:
        for columns in options.columns:
            multiple = options.threads if on_cpu and columns % options.threads else 1
            results.append(measure(name, max(1, elements // columns // multiple) * multiple, columns, options))
            print(table_row(results[-1], contenders), flush=True)
    speedups = [r.speedup[0] for r in results]
    print(f"\nTimes eager: geometric mean {statistics.geometric_mean(speedups):.2f}, least {min(speedups):.2f}")
    if options.chart:
        options.chart.write_text(chart(results, contenders, title))
    if options.json:
        options.json.write_text(json.dumps([asdict(r) for r in results]))


if __name__ == "__main__":
    main()
