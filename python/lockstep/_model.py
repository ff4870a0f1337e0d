"""Language models: text to tokens, tokens to logits, and streamed replies."""

from __future__ import annotations

import codecs
import json
import operator
import os
import re
import secrets
import sys
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, TypedDict

import numpy as np
from numpy.typing import NDArray

from ._reply import Emit, Event, Outcome, Reply, thread_for

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

_missing_runner: ImportError | None = None
try:
    import lockstep._runner as _runner
except ImportError as error:
    _missing_runner = error

# A call can be interrupted only between forward passes, and a CPU can spend many seconds on a large one.
CPU_BATCH, GPU_BATCH = 64, 2048
LOGIT_ROWS = 512  # asked for at a time, since each is held twice
MAX_THREADS = 1024
GRAMMAR_KINDS = {"json_schema": 0, "regex": 2, "choices": 3}  # ls_grammar_kind

Tokens = NDArray[np.int32]
Settings = tuple[int, tuple[str, ...], int, tuple[tuple[str, object], ...]]  # max_tokens, stop, seed and the others


class ReplyOptions(TypedDict, total=False):
    """The keywords of `Model.generate` and `Model.chat`. They mean what the options of `lockstep run` do.

    Those after `seed` go to the library by name, and their defaults come from the model's files.
    """

    json_schema: Mapping[str, Any] | str | type | None  # also its text, or a Pydantic model
    regex: str | None
    choices: Iterable[str] | None
    max_tokens: int | None
    stop: str | Iterable[str] | None
    seed: int
    temperature: float
    top_k: int
    top_p: float
    min_p: float
    frequency_penalty: float
    presence_penalty: float
    repeat_penalty: float
    repeat_window: int


def _whole(name: str, value: int, least: int, most: int) -> int:
    if not least <= operator.index(value) <= most:
        raise ValueError(f"{name}={value} is out of range; use {least} to {most}")
    return operator.index(value)


def _settings(options: ReplyOptions) -> Settings:
    for name in options.keys() - ReplyOptions.__optional_keys__:
        raise TypeError(f"there is no option '{name}'; use one of {', '.join(ReplyOptions.__annotations__)}")
    given: dict[str, Any] = {
        name: value for name, value in options.items() if value is not None and name not in GRAMMAR_KINDS
    }
    limit = _whole("max_tokens", given.pop("max_tokens", sys.maxsize), 0, sys.maxsize)
    stop, seed = given.pop("stop", ()), _whole("seed", given.pop("seed", 0), -1, 2**64 - 1)
    stops = (stop,) if isinstance(stop, str) else tuple(stop)
    return limit, stops, secrets.randbits(64) if seed < 0 else seed, tuple(given.items())


def _template_source(template: str | os.PathLike[str] | None) -> str | None:
    """Any text is a template to Jinja, and one given by mistake would become the prompt."""
    if template is None:
        return None
    if isinstance(template, os.PathLike):
        data = Path(template).read_bytes()
        template = data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
    if re.match(r'\s*{\s*"', template):
        raise ValueError("chat_template is JSON; give its chat_template string")
    if "messages" not in template:
        raise ValueError("chat_template never reads `messages`; give Jinja source, or name a file with a pathlib.Path")
    return template


def _download(name: bytes) -> bytes:
    """On another thread, so that this one can take a KeyboardInterrupt."""
    path: Future[bytes] = Future()
    thread_for(lambda: _runner.download(name), path).start()
    return path.result()


def _as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, allow_nan=False)


def _grammar_source(options: Mapping[str, Any]) -> tuple[int, str | None]:
    """The kind and the source of the grammar that the options ask for, if any."""
    names = [name for name in GRAMMAR_KINDS if options.get(name) is not None]
    if len(names) > 1:
        raise TypeError(f"{' and '.join(names)} cannot be used together; give one")
    if not names:
        return 0, None
    name, source = names[0], options[names[0]]
    if name == "choices":
        if isinstance(source, str):
            raise TypeError("choices must be a list of strings")
        source = _as_json(list(source))
    elif name == "json_schema" and not isinstance(source, str):
        source = _as_json(source.model_json_schema() if hasattr(source, "model_json_schema") else dict(source))
    return GRAMMAR_KINDS[name], source


class _Engine:
    """The open handles. A call in progress holds on to this, so closing a model takes nothing from under it."""

    def __init__(self, model: object, length: int, on_cpu: bool, threads: int) -> None:
        self.batch = CPU_BATCH if on_cpu else GPU_BATCH
        self.tokenizer: object = None
        self._gpu_process = None if on_cpu else os.getpid()
        self._context_arguments = model, length, CPU_BATCH if on_cpu else 0, threads  # 0: the library's choice
        self._idle: deque[tuple[int, object]] = deque(maxlen=1)  # the last context used, and by which process

    @contextmanager
    def context(self) -> Iterator[object]:
        """Calls that overlap each get a context of their own, so none waits for another."""
        if self._gpu_process not in (None, os.getpid()):
            raise RuntimeError("a GPU's driver does not survive a fork; start this process with the 'spawn' method")
        try:
            process, context = self._idle.pop()
        except IndexError:
            process = None
        if process != os.getpid():
            context = _runner.open_context(*self._context_arguments)
        try:
            yield context
        finally:
            self._idle.append((os.getpid(), context))

    def reply(
        self,
        prompt: Tokens,
        settings: Settings,
        flags: int,
        tools: str | None,
        grammar: object,
        emit: Emit,
        events: bool,
    ) -> Outcome:
        # An event can be long in coming, so the text is still heard, to check whether the reply is wanted.
        on_text = (lambda _: emit("")) if events else emit
        on_event = (lambda *fields: emit(Event(*fields))) if events else None
        with self.context() as context:
            cached = _runner.reuse(context, prompt.tobytes())
            for start in range(cached, len(prompt) - 1, self.batch):
                _runner.feed(context, prompt[:-1][start : start + self.batch].tobytes(), False)
                if not emit(""):
                    return Outcome("cancelled", len(prompt), cached, 0)
            finish, sampled = _runner.generate(
                context, self.tokenizer, prompt[-1:].tobytes(), settings, flags, tools, grammar, on_text, on_event
            )
        return Outcome(finish, len(prompt), cached, sampled)


class Model:
    """A language model on one device or several. Its results are those of the `lockstep` program, bit for bit.

    `path` is a GGUF file, a Hugging Face folder, "shape:NAME:TYPE", or as a string any name that the program takes for
    a hub's model, such as "owner/name:Q4_K_M". `device` is a name from `devices()`, or a list such as "cuda:0,cpu"; by
    default the fastest, and others if the model needs them. `gpu_memory` caps the bytes taken of each GPU, and the rest
    goes to the CPU. `split` then says what went where.
    `quant` converts float weights while loading, to "q8_0", say, or "f32".
    `context` lowers the most tokens in a sequence from the model's own limit. `chat_template` replaces the model's: it
    is Jinja source, or a `pathlib.Path` to a file of that. `date`, as "YYYY-MM-DD", pins the day that it may print.

    Threads may share a model.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        device: str | None = None,
        quant: str | None = None,
        threads: int | None = None,
        context: int | None = None,
        chat_template: str | os.PathLike[str] | None = None,
        date: str | None = None,
        gpu_memory: int | None = None,
    ) -> None:
        if _missing_runner:
            raise ImportError(
                "lockstep.Model needs jansson, PCRE2, utf8proc and xxHash; install them (on Debian: apt install "
                "pkg-config libjansson-dev libpcre2-dev libutf8proc-dev libxxhash-dev libcurl4-openssl-dev "
                "nettle-dev), and then lockstep again"
            ) from _missing_runner
        threads = 0 if threads is None else _whole("threads", threads, 1, MAX_THREADS)
        cap = 0 if gpu_memory is None else _whole("gpu_memory", gpu_memory, 1, sys.maxsize)
        room = min(max(operator.index(context or 0), 0), sys.maxsize)  # its range is checked once the limit is known
        template = _template_source(chat_template)
        local = os.fsencode(path)
        if local.startswith(b"hf:") or (isinstance(path, str) and _runner.is_hub_name(local)):
            local = _download(local)

        model, self.device, self.split, self.vocabulary, limit = _runner.open_model(
            local, device, quant, threads, cap, room
        )
        self.context = limit if context is None else _whole("context", context, 1, limit)
        engine = _Engine(model, self.context, self.device.startswith("cpu"), threads)
        self._no_tokenizer = ""
        try:
            engine.tokenizer = _runner.open_tokenizer(local, template, date)
        except (OSError, RuntimeError, ValueError) as error:
            if template is not None or date is not None:
                raise
            self._no_tokenizer = str(error)  # the logits of token ids need none
        self._engine: _Engine | None = engine

    def close(self) -> None:
        """Releases the weights and the cache, as soon as any calls and replies in progress have ended."""
        self._engine = None

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Model cannot be pickled or copied; pass its path, and open it where it is needed")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def tokenize(self, text: str, *, bos: bool = True, special: bool = True) -> list[int]:
        """The ids of a text. `bos` starts them with the BOS token, if this model's text does.

        With `special`, a control token spelled in the text becomes that token, so turn it off for text from a user.
        """
        return memoryview(_runner.encode(self._tokenizer(), text, bos, special, sys.maxsize)).cast("i").tolist()

    def detokenize(self, tokens: Iterable[int]) -> str:
        """The text of some ids. Control tokens have none, and bytes that are not UTF-8 become U+FFFD."""
        text = self._spell(tokens)
        # SentencePiece starts every text with a space of its own.
        if self._spell(self.tokenize("a", bos=False)) == b" a":
            text = text.removeprefix(b" ")
        return text.decode(errors="replace")

    def logits(self, tokens: str | Iterable[int]) -> NDArray[np.float32]:
        """The logits after each token, as (tokens, vocabulary). A text is first given to `tokenize`."""
        engine, ids = self._open(), self._prompt(tokens)
        logits = np.empty((len(ids), self.vocabulary), np.float32)
        with engine.context() as context:
            _runner.reuse(context, b"")
            step = min(engine.batch, LOGIT_ROWS)
            for start in range(0, len(ids), step):
                rows = slice(start, start + step)
                values = _runner.feed(context, ids[rows].tobytes(), True)
                logits[rows] = np.frombuffer(values, np.float32).reshape(-1, self.vocabulary)
        return logits

    def generate(self, prompt: str | Iterable[int], **options: Unpack[ReplyOptions]) -> Reply:
        """Continues token ids, or a text that is first given to `tokenize`. No chat template is used.

        The reply ends after `max_tokens`, or before a `stop` string. At a `temperature` of 0 each token is the most
        likely. The same `seed` gives the same reply, but for -1, which means any seed.

        The answer can be made to satisfy a `json_schema`, to match a `regex`, or to be one of some `choices`.
        """
        return self._reply(prompt, options, self._grammar(options))

    def chat(
        self,
        messages: Sequence[Mapping[str, Any]],
        *,
        tools: Sequence[Mapping[str, Any]] | None = None,
        tool_choice: str = "auto",
        think: bool = True,
        variables: Mapping[str, Any] | None = None,
        **options: Unpack[ReplyOptions],
    ) -> Reply:
        """The assistant's reply to messages such as {"role": "user", "content": "Hello"}, with `generate`'s options.

        The chat template also sees `tools`, as JSON schemas, and `variables`, such as {"reasoning_effort": "low"}.
        No text in any of these becomes a control token. A last message of the assistant's is continued.

        `tool_choice` is "auto", "required", or the name of the tool to call. The arguments of a tool that has
        "strict": True always fit its schema. With `think=False`, a model that would reason first answers at once.
        """
        if isinstance(messages, str | Mapping):
            raise TypeError('messages must be a list; write [{"role": "user", "content": ...}]')
        schemas = None if tools is None else _as_json([dict(tool) for tool in tools])
        grammar = self._grammar(options, schemas, tool_choice)
        conversation = _as_json([dict(message) for message in messages])
        values = None if variables is None else _as_json(dict(variables))

        def encode(offered: str | None, needs_calls: bool) -> tuple[bytes, int]:
            return _runner.encode_chat(
                self._tokenizer(), conversation, offered, values, self.context, think, needs_calls
            )

        ids, flags = encode(schemas, bool(tools and grammar))
        left_out = False
        if tools and not grammar:
            with suppress(ValueError):  # from a template that cannot do without them
                left_out = ids == encode(None, False)[0]
        if left_out:
            ids, flags = encode(schemas, True)
        return self._reply(memoryview(ids).cast("i"), options, grammar, flags, schemas)

    def _grammar(self, options: ReplyOptions, tools: str | None = None, choice: str = "auto") -> object:
        kind, source = _grammar_source(options)
        if tools is None and choice == "auto":
            return None if source is None else _runner.open_grammar(self._tokenizer(), kind, source)
        if tools is None:
            raise ValueError(f"tool_choice={choice!r} needs tools; give some")
        names = None if choice in ("auto", "required") else _as_json([choice])
        return _runner.open_tool_grammar(self._tokenizer(), tools, names, choice != "auto", kind, source)

    def _reply(
        self,
        prompt: str | Iterable[int],
        options: ReplyOptions,
        grammar: object,
        flags: int = 0,
        tools: str | None = None,
    ) -> Reply:
        engine, ids, settings = self._open(), self._prompt(prompt), _settings(options)
        self._tokenizer()  # raises if there is none
        return Reply(partial(engine.reply, ids, settings, flags, tools, grammar))

    def _open(self) -> _Engine:
        if (engine := self._engine) is None:
            raise ValueError("the model is closed; open it again")
        return engine

    def _tokenizer(self) -> object:
        if (tokenizer := self._open().tokenizer) is None:
            raise ValueError(self._no_tokenizer)
        return tokenizer

    def _checked(self, tokens: Iterable[int]) -> list[int]:
        return [_whole("token", token, 0, self.vocabulary - 1) for token in tokens]

    def _spell(self, tokens: Iterable[int]) -> bytes:
        tokenizer = self._tokenizer()
        return b"".join(_runner.piece(tokenizer, token) for token in self._checked(tokens))

    def _prompt(self, prompt: str | Iterable[int]) -> Tokens:
        if isinstance(prompt, bytes):
            raise TypeError("bytes could be a text or token ids; give a str, or a list of ids")
        if isinstance(prompt, str):
            prompt = memoryview(_runner.encode(self._tokenizer(), prompt, True, True, self.context)).cast("i")
        ids = self._checked(islice(prompt, self.context + 1))
        if not ids:
            raise ValueError("the prompt is empty; give at least one token")
        if len(ids) > self.context:
            raise ValueError(f"the prompt has more than the {self.context} tokens that the context holds; shorten it")
        return np.array(ids, np.int32)
