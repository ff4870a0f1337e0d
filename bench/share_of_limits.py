#!/usr/bin/env python3
"""Time models on the CPU beside its measured limits, and print the shares as a Markdown table.

A shared machine's speed drifts, so each round measures the limits and then the model, and the ratios are taken within
rounds.
"""

import argparse
import json
import statistics
import subprocess
from pathlib import Path

from ratios import median_interval

MODELS = ["shape:bitnet-2b:i2_s", "shape:llama-3.2-1b:q4_0"]


def measure(*command: str | Path) -> dict[str, float]:
    figures: dict[str, float] = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    return figures


def share(ratios: list[float]) -> str:
    return "{:.0%} ({:.0%} to {:.0%})".format(*median_interval(ratios))


def row(build: Path, model: str, threads: str, rounds: int) -> str:
    runs = [
        measure(build / "bench/limits", threads)
        | measure(
            build / "lockstep", "bench", model, "--device", "cpu", "--threads", threads, "--repeat", "1", "--json"
        )
        for _ in range(rounds)
    ]

    def median(key: str) -> float:
        return statistics.median(run[key] for run in runs)

    cells = [
        f"`{model}`",
        f"{median('decode_tok_s'):.1f}",
        f"{median('read_gb_s'):.1f}",
        share([run["decode_gb_s"] / run["read_gb_s"] for run in runs]),
        f"{median('prefill_tok_s'):.0f}",
        f"{median('int8_gop_s'):.0f}",
        share([run["prefill_gop_s"] / run["int8_gop_s"] for run in runs]),
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--build", type=Path, default=Path("build"), help="as `make bench` leaves it")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=11)
    options = parser.parse_args()
    print("| Model | Decode, tokens/s | Read limit, GB/s | Share | Prefill, tokens/s | int8 peak, Gop/s | Share |")
    print("| --- " * 7 + "|")
    for model in options.models:
        print(row(options.build, model, str(options.threads), options.rounds), flush=True)


if __name__ == "__main__":
    main()
