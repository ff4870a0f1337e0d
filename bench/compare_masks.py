"""Structured output on JSONSchemaBench: which schemas are enforced, and the time of a mask against llguidance's.

FOLDER is maskbench/data of guidance-ai/jsonschemabench, and VOCABULARY a GGUF file of Llama 3's, which need hold no
weights. It needs the packages of requirements/reference.txt, and the shared library.

Each round compiles anew, so no mask comes from an earlier one. A token's time is its least in any round. Only the
tokens of valid instances that both accept are timed, and the cost of a call from Python is in both.
"""

import argparse
import collections
import json
import random
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))
from matchers import Grammar, Matcher, PeerMatcher, RefusedError, Vocabulary, fault_in  # type: ignore[import-not-found]

SPLITS = ("Github_", "Glaiveai2K", "JsonSchemaStore", "Kubernetes", "Snowplow", "WashingtonPost")


def mask_times(matcher: Matcher, tokens: list[int]) -> list[int] | None:
    times, fill, clock = [], matcher.fill, time.perf_counter_ns
    for token in tokens:
        start = clock()
        fill()
        times.append(clock() - start)
        if not (matcher.words[token // 32] >> token % 32 & 1 and matcher.accept(token)):
            return None
    return times


def compare(vocabulary: Vocabulary, schema: object, text: str, rounds: int) -> NDArray[np.float64] | None:
    """Microseconds as (engine, token), with the time of compiling before the first token's."""
    tokens = vocabulary(text)
    results: list[list[int]] = []
    engines: tuple[Callable[[], Matcher], ...] = (
        lambda: Matcher(Grammar(vocabulary, json.dumps(schema) + " " * (len(results) + 1))),
        lambda: PeerMatcher(vocabulary, schema),
    )
    for open_matcher in engines * rounds:
        start = time.perf_counter_ns()
        try:
            matcher = open_matcher()
        except RefusedError:
            return None
        compiling = time.perf_counter_ns() - start
        if (times := mask_times(matcher, tokens)) is None:
            return None
        results.append([compiling, *times])
    return np.asarray(np.reshape(results, (rounds, 2, -1)).min(axis=0) / 1000, np.float64)


def check(grammar: Grammar, case: dict[str, Any], samples: int, counts: collections.Counter[str]) -> None:
    for test in case.get("tests", []):
        text, kind = json.dumps(test["data"], ensure_ascii=False), "valid" if test["valid"] else "invalid"
        accepted = grammar.accepts(text)
        counts[f"{kind} instances {'accepted' if accepted else 'rejected'}"] += 1
        if accepted and not test["valid"]:
            print(f"{case['description']}: accepted an invalid instance: {fault_in(text, case['schema'])}")
    chance = random.Random(0)
    for text in filter(None, (grammar.sample(chance) for _ in range(samples))):
        fault = fault_in(text, case["schema"])
        counts[f"random walks {'invalid' if fault else 'valid'}"] += 1
        if fault:
            print(f"{case['description']}: wrote an invalid instance: {fault:.200}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("vocabulary", type=Path)
    parser.add_argument("--tokens", type=int, default=128256, help="in the vocabulary")
    parser.add_argument("--library", default="build/liblockstep.so")
    parser.add_argument("--schemas", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rounds", type=int, default=2, help="of timing; 0 for none")
    parser.add_argument("--walks", type=int, default=0, help="random texts from each schema's masks, to validate")
    options = parser.parse_args()

    vocabulary = Vocabulary(options.library, options.vocabulary, options.tokens)
    files = sorted(file for file in options.folder.iterdir() if file.name.startswith(SPLITS))
    counts: collections.Counter[str] = collections.Counter()
    timed = []
    for file in random.Random(options.seed).sample(files, options.schemas):
        case = json.loads(file.read_text())
        try:
            grammar = Grammar(vocabulary, case["schema"])
        except RefusedError as error:
            keyword = re.match(r"the schema's (\S+)", str(error))
            counts[f"schemas refused for {keyword[1] if keyword else error}"] += 1
            continue
        counts["schemas enforced"] += 1
        check(grammar, case, options.walks, counts)
        valid = [json.dumps(test["data"], ensure_ascii=False) for test in case.get("tests", []) if test["valid"]]
        times = compare(vocabulary, case["schema"], valid[0], options.rounds) if valid and options.rounds else None
        if times is not None:
            timed.append(times)

    for name, count in sorted(counts.items()):
        print(f"{count:6} {name}")
    if timed:
        masks, compiles = np.hstack([times[:, 1:] for times in timed]), np.array([times[:, 0] for times in timed]).T
        for name, times in (f"{masks.shape[1]} masks", masks), (f"{len(timed)} compilations", compiles):
            print(f"\n{name + ', us':24}{'Lockstep':>10}{'llguidance':>12}{'ratio':>8}")
            rows = {"mean": times.mean(axis=1)} | {f"p{p}": np.percentile(times, p, axis=1) for p in (50, 99, 99.9)}
            for row, (ours, theirs) in rows.items():
                print(f"{row:24}{ours:10.1f}{theirs:12.1f}{ours / theirs:8.2f}")


if __name__ == "__main__":
    main()
