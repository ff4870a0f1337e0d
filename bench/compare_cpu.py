#!/usr/bin/env python3
"""Time models on the CPU beside a peer's llama-bench and the machine's limits, and print the ratios as Markdown.

A shared machine's speed drifts, so the programs alternate in short rounds, and every ratio is taken within a round.
"""

import argparse
import json
import shlex
import shutil
import statistics
import subprocess
import sys
from dataclasses import asdict, dataclass
from pathlib import Path

from ratios import median_interval
from tables import print_row, run_json

PREFILL, DECODE = 512, 128
FEWEST_FOR_INTERVAL = 5  # rounds
HEADINGS = [
    "Model",
    *("Prefill", "Peer", "Ratio", "Share of int8 peak"),
    *("Decode", "Peer", "Ratio", "Share of read limit"),
]


@dataclass
class Round:
    """Tokens a second, and our shares of the limits. What was not measured is 0."""

    prefill: float
    peer_prefill: float
    prefill_share: float
    decode: float
    peer_decode: float
    decode_share: float


def time_ours(options: argparse.Namespace, model: str) -> dict[str, float]:
    figures: dict[str, float] = run_json(
        *(
            options.build.absolute() / "lockstep",
            "bench",
            model,
            "--device",
            options.device,
            "--threads",
            options.threads,
        ),
        *("--prefill", 0 if options.depth else PREFILL, "--decode", DECODE, "--depth", options.depth),
        *("--repeat", 1, "--json"),
    )
    return figures


def peer_rate(options: argparse.Namespace, model: str, work: str, repeats: int) -> float:
    """The last of some repeats."""
    flags = shlex.split(f"{work} -t {options.threads} -r {repeats} -o json {options.peer_flags}")
    rate: float = run_json(options.peer, "-m", model, *flags)[0]["samples_ts"][-1]
    return rate


def time_peer(options: argparse.Namespace, model: str) -> tuple[float, float]:
    """Prefill and decode. We warm up with a whole prompt and a peer may not, so its first one is not counted."""
    if not options.peer:
        return 0, 0
    decode = f"-p 0 -n {DECODE}"
    if not options.depth:
        return peer_rate(options, model, f"-p {PREFILL} -n 0", 2), peer_rate(options, model, decode, 1)
    usage = subprocess.run([options.peer, "--help"], capture_output=True, text=True, check=False).stdout
    # ik_llama.cpp asks for a depth with -gp, and llama.cpp with -d.
    deep = f"-p 0 -n 0 -gp {options.depth},{DECODE}" if "-gp" in usage else f"{decode} -d {options.depth}"
    return 0, peer_rate(options, model, deep, 1)


def time_round(options: argparse.Namespace, model: str, peer_model: str, peer_first: bool) -> Round:
    if peer_first:
        peer = time_peer(options, peer_model)
    limits = run_json(options.build / "bench/limits", options.threads)
    ours = time_ours(options, model)
    if not peer_first:
        peer = time_peer(options, peer_model)
    peak = limits["int8_gop_s"]
    return Round(
        *(ours["prefill_tok_s"] or 0, peer[0], (ours["prefill_gop_s"] or 0) / peak if peak else 0),
        *(ours["decode_tok_s"], peer[1], ours["decode_gb_s"] / limits["read_gb_s"]),
    )


def cells(ours: list[float], peers: list[float], shares: list[float]) -> list[str]:
    def rate(rates: list[float]) -> str:
        middle = statistics.median(rates)
        return f"{middle:,.{int(middle < 100)}f}" if middle else ""

    def spread(values: list[float], form: str) -> str:
        middle, low, high = (format(value, form) for value in median_interval(values))
        return f"{middle} ({low} to {high})" if len(values) >= FEWEST_FOR_INTERVAL else middle

    ratios = [mine / theirs for mine, theirs in zip(ours, peers, strict=True) if theirs]
    return [
        rate(ours),
        rate(peers),
        spread(ratios, ".2f") if ratios else "",
        spread(shares, ".0%") if any(shares) else "",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", metavar="MODEL[=PEER_MODEL]", help="the second, if the peer needs its own")
    parser.add_argument("--peer", help="its llama-bench; without one, only the limits are compared")
    parser.add_argument("--peer-flags", default="", help="as in --peer-flags='-fa 1 -rtr 1'")
    parser.add_argument("--build", type=Path, default=Path("build"), help="as `make bench` leaves it")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--depth", type=int, default=0, help="time only decode, after this many tokens")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--verbose", action="store_true", help="print each round on standard error")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    for program in ("lockstep", "bench/limits"):
        if not shutil.which(options.build.absolute() / program):
            parser.error(f"there is no {options.build / program}; run `make bench`, or name its folder with --build")
    if options.peer and not shutil.which(options.peer):
        parser.error(f"--peer {options.peer} is not a program that can be run")
    print_row(*HEADINGS)
    print_row(*["---"] * len(HEADINGS))
    for pair in options.models:
        model, _, peer_model = pair.partition("=")
        rounds = []
        for index in range(options.rounds):
            rounds.append(asdict(time_round(options, model, peer_model or model, peer_first=index % 2 == 1)))
            if options.verbose:
                print(model, json.dumps(rounds[-1]), file=sys.stderr, flush=True)
        columns = [[one[key] for one in rounds] for key in rounds[0]]
        print_row(Path(model).name.removesuffix(".gguf"), *cells(*columns[:3]), *cells(*columns[3:]))


if __name__ == "__main__":
    main()
