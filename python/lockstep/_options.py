"""The keywords that shape a reply, and their way into the library's terms."""

from __future__ import annotations

import json
import operator
import secrets
import sys
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, TypedDict

GRAMMAR_KINDS = {"json_schema": 0, "json_object": 1, "regex": 2, "choices": 3}  # ls_grammar_kind
IGNORE_END, SCORE_PROMPT, SCORE_END = 4, 8, 128  # LS_GENERATE_ flags
MAX_TOP_LOGPROBS = 64


class ReplyOptions(TypedDict, total=False):
    """The keywords of `Model.generate`, `Model.chat` and their kin. They mean what the server's parameters do.

    Those from `temperature` on go to the library by name, and their defaults come from the model's files.
    """

    json_schema: Mapping[str, Any] | str | type | None  # also its text, or a Pydantic model
    json_object: bool  # the answer is any JSON object
    regex: str | None
    choices: Iterable[str] | None
    max_tokens: int | None
    stop: str | Iterable[str] | None
    ignore_eos: bool
    logit_bias: Mapping[int, float] | None
    logprobs: bool
    top_logprobs: int  # these two imply `logprobs`
    prompt_logprobs: bool
    cache_salt: str  # only replies with the same share cached prompts
    seed: int
    choice: int  # which of a prompt's replies with this seed it is
    temperature: float
    top_k: int
    top_p: float
    min_p: float
    frequency_penalty: float
    presence_penalty: float
    repeat_penalty: float
    repeat_window: int


class Settings(NamedTuple):
    """As `_runner.open_reply` takes them."""

    max_tokens: int
    stops: tuple[str, ...]
    seed: int
    choice: int
    parameters: tuple[tuple[str, object], ...]
    biases: tuple[tuple[int, float], ...]
    scored: bool
    top_count: int
    salt: str
    flags: int
    tools: str | None = None
    grammar: object = None
    single_call: bool = False


def whole(name: str, value: int, least: int, most: int) -> int:
    if not least <= operator.index(value) <= most:
        raise ValueError(f"{name}={value} is out of range; use {least} to {most}")
    return operator.index(value)


def as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, allow_nan=False)


def read_settings(options: Mapping[str, Any], vocabulary: int) -> Settings:
    for name in options.keys() - ReplyOptions.__optional_keys__:
        raise TypeError(f"there is no option '{name}'; use one of {', '.join(ReplyOptions.__annotations__)}")
    given = {name: value for name, value in options.items() if value is not None and name not in GRAMMAR_KINDS}
    stop, seed = given.pop("stop", ()), whole("seed", given.pop("seed", 0), -1, 2**64 - 1)
    biases = given.pop("logit_bias", {}).items()
    top_count = whole("top_logprobs", given.pop("top_logprobs", 0), 0, MAX_TOP_LOGPROBS)
    flags = IGNORE_END * bool(given.pop("ignore_eos", 0)) | SCORE_PROMPT * bool(given.pop("prompt_logprobs", 0))
    return Settings(
        max_tokens=whole("max_tokens", given.pop("max_tokens", sys.maxsize), 0, sys.maxsize),
        stops=(stop,) if isinstance(stop, str) else tuple(stop),
        seed=secrets.randbits(64) if seed < 0 else seed,
        choice=whole("choice", given.pop("choice", 0), 0, 2**32 - 1),
        biases=tuple((whole("a biased token", int(token), 0, vocabulary - 1), bias) for token, bias in biases),
        scored=bool(given.pop("logprobs", False) or top_count or flags & SCORE_PROMPT),
        top_count=top_count,
        salt=given.pop("cache_salt", ""),
        flags=flags | SCORE_END,
        parameters=tuple(given.items()),  # what is left
    )


def grammar_source(options: Mapping[str, Any]) -> tuple[int, str | None]:
    """The kind and the source of the grammar that the options ask for, if any."""
    names = [name for name in GRAMMAR_KINDS if options.get(name) is not None and options[name] is not False]
    if len(names) > 1:
        raise TypeError(f"{' and '.join(names)} cannot be used together; give one")
    if not names:
        return 0, None
    name, source = names[0], options[names[0]]
    if name == "choices":
        if isinstance(source, str):
            raise TypeError("choices must be a list of strings")
        source = as_json(list(source))
    elif name == "json_schema" and not isinstance(source, str):
        source = as_json(source.model_json_schema() if hasattr(source, "model_json_schema") else dict(source))
    return GRAMMAR_KINDS[name], "" if name == "json_object" else source


def reusable(options: Mapping[str, Any]) -> dict[str, Any]:
    """For many prompts, an iterator among the options has to be read once and kept."""
    return {name: list(value) if hasattr(value, "__next__") else value for name, value in options.items()}
