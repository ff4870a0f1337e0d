#!/usr/bin/env python3
"""Time models on a GPU beside its bandwidth limit and llama.cpp's figures for an H100, and print them as Markdown."""

import argparse
import re
import statistics
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

from chart import Series, draw_bars
from tables import file_starting_with, print_row, run_json

# What is timed, by the table's headings: the half of `bench`, and its options.
WORK = {
    "Decode": ("decode", "-p 0 -n 128"),
    "After 3,968": ("decode", "-p 0 -n 128 --depth 3968"),
    "32 sequences": ("decode", "-p 0 -n 128 --sequences 32"),
    "Prefill 512": ("prefill", "-n 0 -p 512"),
    "4,096": ("prefill", "-n 0 -p 4096"),
    "16,384": ("prefill", "-n 0 -p 16384"),
}
CHARTED = {
    "Decode": "Decode",
    "After 3,968": "After 3,968 tokens",
    "32 sequences": "32 sequences",
    "Prefill 512": "Prefill 512",
}
SEQUENCES = [1, 2, 4, 8, 9, 16, 17, 24, 32, 33, 48, 64]
SAMPLINGS = ["--temp 0", "--temp 0.8", "--temp 0.8 --top-k 40 --top-p 0.95", "--temp 0.8 --top-p 0.95"]
REPLY, REPLY_ROUNDS = 512, 3


@dataclass
class Model:
    name: str
    shape: str
    peer: tuple[int, ...] = ()  # in the order of WORK, 0 where it was not measured; docs/performance.md says how
    longest: int = 16384
    ours: dict[str, float] = field(default_factory=dict)

    def peer_rate(self, heading: str) -> int:
        return dict(zip(WORK, self.peer, strict=False)).get(heading, 0)


MAIN_MODELS = [
    Model("BitNet 2B", "bitnet-2b:i2_s", (541, 480, 5360, 26500, 30000), longest=4096),
    Model("Qwen3 0.6B, Q4_0", "qwen3-0.6b:q4_0", (810, 681, 7090, 49400, 61800)),
    Model("Llama 3.2 1B, Q4_0", "llama-3.2-1b:q4_0", (952, 875, 9300, 48600, 52700)),
    Model("Gemma 3 1B, Q4_0", "gemma3-1b:q4_0", (556, 535, 5620, 37200, 38200)),
    Model("Llama 3.1 8B, Q4_0", "llama-3.1-8b:q4_0", (325, 296, 3320, 11500, 11800)),
]
OTHER_MODELS = [
    Model("Llama 3.2 1B, Q4_K_M", "llama-3.2-1b:q4_k_m"),
    Model("Llama 3.2 1B, Q8_0", "llama-3.2-1b:q8_0"),
    Model("Llama 3.2 1B, F16", "llama-3.2-1b:f16", (727, 0, 0, 71300)),
    Model("Qwen3.5 0.8B, Q4_0", "qwen3.5-0.8b:q4_0"),
    Model("gpt-oss-20b, MXFP4", "gpt-oss-20b:mxfp4", longest=4096),
]


class Timer:
    def __init__(self, program: Path) -> None:
        self.program = program
        self.widest_spread = 0.0
        self.bytes_per_token = 0  # of the last model

    def bench(self, model: object, half: str, options: str) -> float:
        figures = run_json(self.program, "bench", model, "--device", "cuda", "--json", *options.split())
        rate: float = figures[f"{half}_tok_s"]
        spread = (figures[f"{half}_tok_s_max"] - figures[f"{half}_tok_s_min"]) / rate
        self.widest_spread = max(self.widest_spread, spread)
        self.bytes_per_token = figures["bytes_per_token"]
        return rate

    def run(self, model: Path, sampling: str) -> float:
        """The rate that `run` reports, which includes recording its graphs and growing its cache."""
        command = [str(self.program), "run", str(model), "--device", "cuda", "--raw", "-p", "Once", "-n", str(REPLY)]
        command += ["--no-speculation", *sampling.split()]  # random weights repeat themselves, which would flatter it
        said = subprocess.run(command, capture_output=True, check=False).stderr.decode()
        found = re.search(rf"reply {REPLY} tokens, ([\d.]+) tok/s", said)
        if not found:
            sys.exit(f"`run` did not give {REPLY} tokens; try another model:\n{said}")
        return float(found[1])


def print_models(timer: Timer, read_gb_s: float) -> None:
    print_row("Model", "Limit", *WORK, heading=True)
    for model in MAIN_MODELS + OTHER_MODELS:
        cells = []
        for heading, (half, options) in WORK.items():
            if half == "prefill" and int(options.split()[-1]) > model.longest:
                cells.append("")
                continue
            rate = model.ours[heading] = timer.bench(f"shape:{model.shape}", half, options)
            peer = model.peer_rate(heading)
            cells.append(f"**{rate:,.0f}** / {peer:,}" if peer else f"**{rate:,.0f}**")
        print_row(model.name, f"{read_gb_s * 1e9 / timer.bytes_per_token:,.0f}", *cells)


def print_sequences(timer: Timer) -> None:
    print_row("Sequences", *SEQUENCES, heading=True)
    for model in MAIN_MODELS[0], MAIN_MODELS[2]:
        rates = [timer.bench(f"shape:{model.shape}", "decode", f"-p 0 -n 64 --sequences {n}") for n in SEQUENCES]
        print_row(model.name, *(f"{rate:,.0f}" for rate in rates))


def print_replies(timer: Timer, model: Path) -> None:
    reference = timer.bench(model, "decode", f"-p 0 -n {REPLY}")
    print_row("`run`", "Tokens a second", f"Of `bench`'s {reference:,.0f}", heading=True)
    for sampling in SAMPLINGS:
        rate = statistics.median(timer.run(model, sampling) for _ in range(REPLY_ROUNDS))
        print_row(f"`{sampling}`", f"{rate:,.0f}", f"{rate / reference:.0%}")


def chart(gpu: str) -> str:
    panels = {
        title: [
            Series("Lockstep", [model.ours[heading] for model in MAIN_MODELS]),
            Series("llama.cpp", [model.peer_rate(heading) for model in MAIN_MODELS]),
        ]
        for heading, title in CHARTED.items()
    }
    return draw_bars(f"Tokens a second on an {gpu}", [model.name for model in MAIN_MODELS], panels)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"), help="made with LOCKSTEP_TESTS (default: build)")
    parser.add_argument(
        "--run", type=Path, metavar="MODEL", help="a model with a tokenizer, to time `run` beside `bench`"
    )
    parser.add_argument("--chart", type=file_starting_with(b"<svg"), metavar="FILE.svg", help="where to draw the chart")
    options = parser.parse_args()
    build = options.build.absolute()
    if not (build / "bench/gpu_limit").exists():
        parser.error(f"{build} has no bench/gpu_limit; run `make bench` where there is nvcc")
    if options.run and not options.run.exists():
        parser.error(f"there is no {options.run}")

    limit = run_json(build / "bench/gpu_limit")
    print(f"{limit['name']}, which reads {limit['read_gb_s']:,} GB/s. Lockstep / llama.cpp on an H100:\n")
    timer = Timer(build / "lockstep")
    print_models(timer, limit["read_gb_s"])
    if options.chart:
        options.chart.write_text(chart(limit["name"]))
    print()
    print_sequences(timer)
    if options.run:
        print()
        print_replies(timer, options.run)
    print(f"\nThe rounds of a figure differ by at most {timer.widest_spread:.1%}.")


if __name__ == "__main__":
    main()
