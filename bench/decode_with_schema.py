"""The rate of decoding under a JSON Schema, as a share of the rate without, in alternating rounds of `lockstep serve`.

The schema asks for more strings than there are tokens for, so both replies run to the limit. Random weights
are the worst case, since the grammar refuses its tokens most often.
"""

import argparse
import json
import statistics
import time
import urllib.request

from ratios import median_interval

PROMPT = 'A list of the cities of Europe, as JSON: [{"name": "Oslo", "country": "Norway"}]\nA longer list: '
CITY = {
    "type": "object",
    "properties": {"name": {"type": "string", "maxLength": 40}, "country": {"type": "string"}},
    "required": ["name", "country"],
    "additionalProperties": False,
}
FORMAT = {
    "type": "json_schema",
    "json_schema": {"name": "cities", "schema": {"type": "array", "items": CITY, "minItems": 999}},
}


def rate(url: str, tokens: int, seed: int, more: dict[str, object]) -> float:
    body = {"prompt": PROMPT, "max_tokens": tokens, "temperature": 0.8, "seed": seed, "ignore_eos": True, **more}
    request = urllib.request.Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"})
    start = time.perf_counter()
    with urllib.request.urlopen(request) as response:
        return int(json.load(response)["usage"]["completion_tokens"]) / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8080, help="of a server on this machine, with --no-speculation")
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--rounds", type=int, default=11)
    options = parser.parse_args()
    url = f"http://127.0.0.1:{options.port}/v1/completions"
    sides: list[dict[str, object]] = [{}, {"response_format": FORMAT}]
    _, *rounds = [[rate(url, options.tokens, seed, more) for more in sides] for seed in range(options.rounds + 1)]
    median, low, high = median_interval([under / free for free, under in rounds])
    free = statistics.median(free for free, _ in rounds)
    print(f"{median:.1%} ({low:.1%} to {high:.1%}) of {free:.1f} tokens a second")


if __name__ == "__main__":
    main()
