#!/usr/bin/env python3
"""Time the Vulkan back end beside CUDA on one GPU, and its row kernels beside a copy, and print them as Markdown."""

import argparse
from pathlib import Path

from compare_gpu import MAIN_MODELS, WORK
from tables import print_row, run_json

HEADINGS = ["Decode", "Prefill 512"]
KERNELS = ["softmax", "log_softmax", "layer_norm", "rms_norm", "add_layer_norm", "add_rms_norm"]
WIDTHS = [1024, 4096, 16384]


def rate(program: Path, shape: str, heading: str, device: str) -> float:
    half, options = WORK[heading]
    arguments = ["--device", device, "--json", "--repeat", "3", *options.split()]
    return float(run_json(program, "bench", f"shape:{shape}", *arguments)[f"{half}_tok_s"])


def compare_models(program: Path) -> None:
    print_row("Model", *HEADINGS, heading=True)
    for model in MAIN_MODELS:
        pairs = [[rate(program, model.shape, heading, device) for device in ("vulkan", "cuda")] for heading in HEADINGS]
        print_row(model.name, *(f"{vulkan:,.0f} ({vulkan / cuda:.0%})" for vulkan, cuda in pairs))


def compare_rows(program: Path) -> None:
    print_row("Type", "Columns", *KERNELS, heading=True)
    only = [word for kernel in KERNELS for word in ("--only", kernel)]
    for type_name in ("bf16", "f16", "f32"):
        for width in WIDTHS:
            options = ["--device", "vulkan", "--json", "--type", type_name, "--columns", str(width), *only]
            shares = {row["name"]: row["share"] for row in run_json(program, "bench", "--kernels", *options)["kernels"]}
            print_row(type_name, f"{width:,}", *(f"{shares[kernel]:.0%}" for kernel in KERNELS))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"), help="a build with CUDA and Vulkan")
    program = parser.parse_args().build / "lockstep"
    compare_rows(program)
    print()
    compare_models(program)


if __name__ == "__main__":
    main()
