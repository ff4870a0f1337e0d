"""Language models: text to tokens, tokens to logits, and replies, streamed or in batches."""

from __future__ import annotations

import asyncio
import codecs
import operator
import os
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from ._batch import run_batch
from ._checkpoint import Checkpoint
from ._engine import Engine, Request, Tokens, missing_runner, require_runner
from ._options import ReplyOptions, as_json, grammar_source, read_settings, reusable, whole
from ._reply import Completion, Reply, thread_for

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

if not missing_runner:
    import lockstep._runner as _runner

LOGIT_ROWS = 512  # asked for at a time, since each is held twice
MAX_THREADS, MAX_SEQUENCES = 1024, 4096
NEW_TURN, CONTINUE, NO_THINKING = 1, 2, 4  # LS_CHAT_ flags
TOOLS_REQUIRED, TOOLS_SINGLE = 1, 2  # LS_TOOLS_ flags
TRUNCATE, NORMALIZE = 1, 2  # LS_EMBED_ flags

T = TypeVar("T")
Prompt = str | Iterable[int]
Messages = Sequence[Mapping[str, Any]]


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


def _template_variables(variables: Mapping[str, Any] | None, effort: str | None) -> str | None:
    if effort is None:
        return None if variables is None else as_json(dict(variables))
    if effort not in ("low", "medium", "high"):
        raise ValueError(f"there is no reasoning_effort {effort!r}; use 'low', 'medium' or 'high', or think=False")
    return as_json({"enable_thinking": True, **(variables or {}), "reasoning_effort": effort})


def _ending(continues: bool | None, cues: bool | None) -> int:
    """With neither, the library decides."""
    if continues and cues:
        raise ValueError("continue_final_message and add_generation_prompt cannot both be true; choose one")
    return CONTINUE if continues else 0 if continues is None and cues is None else NEW_TURN


class Model:
    """A language model on one device or several. Its results are those of the `lockstep` program, bit for bit.

    `path` is a GGUF file, a Hugging Face folder, "shape:NAME:TYPE", or as a string any name that the program takes for
    a hub's model, such as "owner/name:Q4_K_M". `device` is a name from `devices()`, or a list such as "cuda:0,cpu"; by
    default the fastest, and others if the model needs them. `gpu_memory` caps the bytes taken of each GPU, and the rest
    goes to the CPU. `split` then says what went where.
    `quant` converts float weights while loading, to "q8_0", say, or "f32".
    `context` lowers the most tokens in a sequence from the model's own limit. `chat_template` replaces the model's: it
    is Jinja source, or a `pathlib.Path` to a file of that. `date`, as "YYYY-MM-DD", pins the day that it may print.
    `sequences` is how many replies of a batch run at once: 64 by default, or 256 on a GPU.

    Threads may share a model. It is pickled as these arguments.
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
        sequences: int | None = None,
    ) -> None:
        require_runner()
        template, local = _template_source(chat_template), os.fsencode(path)
        from_hub = local.startswith(b"hf:") or (isinstance(path, str) and _runner.is_hub_name(local))
        name = os.fsdecode(local if from_hub or local.startswith(b"shape:") else os.path.abspath(local))
        self._arguments = name, device, quant, threads, context, template, date, gpu_memory, sequences
        sequences = None if sequences is None else whole("sequences", sequences, 1, MAX_SEQUENCES)
        threads = 0 if threads is None else whole("threads", threads, 1, MAX_THREADS)
        cap = 0 if gpu_memory is None else whole("gpu_memory", gpu_memory, 1, sys.maxsize)
        room = min(max(operator.index(context or 0), 0), sys.maxsize)  # its range is checked once the limit is known
        if from_hub:
            local = _download(local)

        self._opener = partial(
            _runner.open_model,
            os.path.abspath(local) if os.path.isdir(local) else local,
            device,
            quant,
            threads,
            cap,
            room,
        )
        self._has_new_weights = False
        model, self.device, self.split, self.vocabulary, limit = self._opener()
        self.context = limit if context is None else whole("context", context, 1, limit)
        engine = Engine(model, self.context, self.device.startswith("cpu"), threads, sequences)
        self._no_tokenizer = ""
        try:
            engine.tokenizer = _runner.open_tokenizer(local, template, date)
        except (OSError, RuntimeError, ValueError) as error:
            if template is not None or date is not None:
                raise
            self._no_tokenizer = str(error)  # the logits of token ids need none
        self._engine: Engine | None = engine

    def close(self) -> None:
        """Releases the weights and the cache, as soon as any calls and replies in progress have ended."""
        self._engine = None

    def __reduce__(self) -> tuple[type[Self], tuple[object, ...]]:
        self._open()
        if self._has_new_weights:
            raise TypeError("a Model is pickled as its path, which lacks its new weights; send those to a copy too")
        return type(self), self._arguments

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def update_weights(self, state_dict: Mapping[str, Any]) -> None:
        """Takes all of a transformers model's tensors in place of its own, and drops the cache that they outdate.

        It then has the bits that it would from a folder of those, with the same `quant`. It must be from a folder too.
        Tensors on its own GPU never leave that. It waits for batches, and refuses while a reply is half read.
        """
        engine, checkpoint = self._open(), Checkpoint(state_dict)
        with engine.alone():
            if not _runner.update(engine.model, checkpoint.given):  # such as weights of another type
                model, self.device, self.split, *_ = self._opener(checkpoint.given)
                engine.replace(model)
            self._has_new_weights = True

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

    def logits(self, tokens: Prompt) -> NDArray[np.float32]:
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

    def generate(self, prompt: Prompt, **options: Unpack[ReplyOptions]) -> Reply:
        """Continues token ids, or a text that is first given to `tokenize`. No chat template is used.

        The reply ends after `max_tokens`, or before a `stop` string. At a `temperature` of 0 each token is the most
        likely. The same `seed` gives the same reply, but for -1, which means any seed.

        The answer can be made to satisfy a `json_schema`, to match a `regex`, or to be one of some `choices`.
        """
        return Reply(partial(self._open().stream, self._text_request(prompt, **options)))

    def chat(
        self,
        messages: Messages,
        *,
        tools: Sequence[Mapping[str, Any]] | None = None,
        tool_choice: str | Sequence[str] = "auto",
        parallel_tool_calls: bool = True,
        think: bool = True,
        reasoning_effort: str | None = None,
        variables: Mapping[str, Any] | None = None,
        continue_final_message: bool | None = None,
        add_generation_prompt: bool | None = None,
        **options: Unpack[ReplyOptions],
    ) -> Reply:
        """The assistant's reply to messages such as {"role": "user", "content": "Hello"}, with `generate`'s options.

        The chat template also sees `tools`, as JSON schemas, and `variables`, such as {"date_string": "1 May"}.
        No text in any of these becomes a control token. A last message of the assistant's is continued, unless
        `continue_final_message` or `add_generation_prompt` says otherwise.

        `tool_choice` is "auto", "none", "required", the name of the tool to call, or a list of those that may be.
        The arguments of a tool that has "strict": True always fit its schema. With `think=False`, a model that would
        reason first answers at once. `reasoning_effort` is "low", "medium" or "high".
        """
        request = self._chat_request(
            messages,
            tools=tools,
            tool_choice=tool_choice,
            parallel_tool_calls=parallel_tool_calls,
            think=think,
            reasoning_effort=reasoning_effort,
            variables=variables,
            continue_final_message=continue_final_message,
            add_generation_prompt=add_generation_prompt,
            **options,
        )
        return Reply(partial(self._open().stream, request))

    def generate_batch(
        self,
        prompts: Iterable[Prompt],
        *,
        n: int = 1,
        each: Iterable[ReplyOptions] | None = None,
        progress: bool | None = None,
        **options: Unpack[ReplyOptions],
    ) -> list[Completion]:
        """What `generate` gives for each prompt, in order, but all at once, which is much faster.

        A prompt gets `n` adjacent replies, each with the next `choice`. `each` has more options for each prompt.
        There is a progress bar on a terminal and in a notebook, unless `progress` says otherwise.
        """
        return self._batch(self._text_request, prompts, n, each, progress, options)

    def chat_batch(
        self,
        conversations: Iterable[Messages],
        *,
        n: int = 1,
        each: Iterable[Mapping[str, Any]] | None = None,
        progress: bool | None = None,
        **options: Any,
    ) -> list[Completion]:
        """`generate_batch` for lists of messages, with the keywords of `chat`."""
        return self._batch(self._chat_request, conversations, n, each, progress, options)

    def score(self, texts: Iterable[Prompt], *, progress: bool | None = None) -> list[NDArray[np.float32]]:
        """For each text, or list of ids, the log-probability of each of its tokens but the first."""
        scored = self.generate_batch(texts, max_tokens=0, prompt_logprobs=True, progress=progress)
        return [np.array(each.prompt_logprobs, np.float32) for each in scored]

    async def agenerate(self, prompt: Prompt, **options: Unpack[ReplyOptions]) -> Completion:
        """The whole of `generate`'s reply. Calls that overlap run as one batch, and cancelling one stops it."""
        return await self._await(partial(self._text_request, prompt, **options))

    async def achat(self, messages: Messages, **options: Any) -> Completion:
        """The same for `chat`."""
        return await self._await(partial(self._chat_request, messages, **options))

    def embed(
        self,
        texts: str | Iterable[str],
        *,
        prompt_name: str | None = None,
        prompt: str | None = None,
        dimensions: int | None = None,
        normalize: bool = False,
        max_tokens: int | None = None,
        truncate: bool = False,
    ) -> NDArray[np.float32]:
        """An embedding model's vectors, as (texts, dimensions), or for a lone text its own.

        Each text follows the model's prompt of that name, or `prompt`. `dimensions` keeps only the first so many.
        `normalize` gives them a length of 1, as many models do anyway. A text of more than `max_tokens`, by default the
        model's limit, is refused, or with `truncate` cut.
        """
        items = [texts] if isinstance(texts, str) else texts
        vectors = self._embed(None, items, prompt_name, prompt, dimensions, max_tokens, truncate, normalize)
        return vectors[0] if isinstance(texts, str) else vectors

    def rerank(
        self, query: str, documents: Iterable[str], *, max_tokens: int | None = None, truncate: bool = False
    ) -> NDArray[np.float32]:
        """A reranker's score for each document: the higher, the better it answers the query."""
        if isinstance(documents, str):
            raise TypeError("documents must be a list of strings")
        return self._embed(query, documents, None, None, None, max_tokens, truncate, False)[:, 0]

    def _embed(
        self,
        query: str | None,
        texts: Iterable[str],
        prompt_name: str | None,
        prompt: str | None,
        dimensions: int | None,
        max_tokens: int | None,
        truncate: bool,
        normalize: bool,
    ) -> NDArray[np.float32]:
        engine, items = self._open(), tuple(texts)
        if (own := _runner.describe_embedder(engine.model)) is None:
            raise ValueError("this model generates text; open an embedding model or a reranker")
        self._tokenizer()  # raises if there is none
        kept = 0 if dimensions is None else whole("dimensions", dimensions, 1, sys.maxsize)
        limit = 0 if max_tokens is None else whole("max_tokens", max_tokens, 1, sys.maxsize)
        flags = TRUNCATE * bool(truncate) | NORMALIZE * bool(normalize)
        with engine.embedder() as embedder:
            values = _runner.embed(embedder, query, items, prompt_name, prompt, kept, limit, flags)
        return np.frombuffer(values, np.float32).reshape(len(items), kept or own)

    async def _await(self, read: Callable[[], Request]) -> Completion:
        engine = self._open()
        request = await asyncio.to_thread(read)  # a long prompt or a schema can take a while
        return await asyncio.wrap_future(engine.submit(request, group=0))

    def _batch(
        self,
        read: Callable[..., Request],
        prompts: Iterable[T],
        n: int,
        each: Iterable[Mapping[str, Any]] | None,
        progress: bool | None,
        options: Mapping[str, Any],
    ) -> list[Completion]:
        if isinstance(prompts, str | bytes | Mapping):
            raise TypeError(f"a batch is a list, not a {type(prompts).__name__}; put it in [ ]")
        items, shared, n = list(prompts), reusable(options), whole("n", n, 1, 2**32 - 1)
        own = [{}] * len(items) if each is None else list(each)
        if len(own) != len(items):
            raise ValueError(f"each has {len(own)} items for {len(items)} prompts; give one for each")
        requests = []
        for index, (item, more) in enumerate(zip(items, own, strict=True)):
            try:
                prompt, settings = read(item, **{**shared, **more})
            except (TypeError, ValueError) as error:
                kind = TypeError if isinstance(error, TypeError) else ValueError
                raise kind(f"item {index} of the batch: {error}") from None
            requests += [Request(prompt, settings._replace(choice=settings.choice + i)) for i in range(n)]
        return run_batch(self._open(), requests, progress)

    def _text_request(self, prompt: Prompt, **options: Any) -> Request:
        settings = read_settings(options, self.vocabulary)
        return Request(self._prompt(prompt), settings._replace(grammar=self._grammar(options)))

    def _chat_request(
        self,
        messages: Messages,
        *,
        tools: Sequence[Mapping[str, Any]] | None = None,
        tool_choice: str | Sequence[str] = "auto",
        parallel_tool_calls: bool = True,
        think: bool = True,
        reasoning_effort: str | None = None,
        variables: Mapping[str, Any] | None = None,
        continue_final_message: bool | None = None,
        add_generation_prompt: bool | None = None,
        **options: Any,
    ) -> Request:
        if isinstance(messages, str | Mapping):
            raise TypeError('messages must be a list; write [{"role": "user", "content": ...}]')
        settings = read_settings(options, self.vocabulary)
        if tool_choice == "none":
            tools, tool_choice = None, "auto"
        schemas = None if tools is None else as_json([dict(tool) for tool in tools])
        grammar = self._grammar(options, schemas, tool_choice, parallel_tool_calls)
        conversation = as_json([dict(message) for message in messages])
        values = _template_variables(variables, reasoning_effort)
        form = _ending(continue_final_message, add_generation_prompt) | (0 if think else NO_THINKING)

        def encode(offered: str | None, needs_calls: bool) -> tuple[bytes, int]:
            cue = add_generation_prompt is not False
            return _runner.encode_chat(
                self._tokenizer(), conversation, offered, values, self.context, form, cue, needs_calls
            )

        ids, flags = encode(schemas, bool(tools and grammar))
        left_out = False
        if tools and not grammar:
            with suppress(ValueError):  # from a template that cannot do without them
                left_out = ids == encode(None, False)[0]
        if left_out:
            ids, flags = encode(schemas, True)
        settings = settings._replace(
            flags=settings.flags | flags, tools=schemas, grammar=grammar, single_call=not parallel_tool_calls
        )
        return Request(self._prompt(memoryview(ids).cast("i")), settings)

    def _grammar(
        self,
        options: Mapping[str, Any],
        tools: str | None = None,
        choice: str | Sequence[str] = "auto",
        parallel: bool = True,
    ) -> object:
        tokenizer, (kind, source) = self._tokenizer(), grammar_source(options)
        if tools is None and choice == "auto":
            return None if source is None else _runner.open_grammar(tokenizer, kind, source)
        if tools is None:
            raise ValueError(f"tool_choice={choice!r} needs tools; give some")
        one = isinstance(choice, str)
        names = None if choice in ("auto", "required") else as_json([choice] if one else list(choice))
        flags = (TOOLS_REQUIRED if one and choice != "auto" else 0) | (0 if parallel else TOOLS_SINGLE)
        return _runner.open_tool_grammar(tokenizer, tools, names, flags, kind, source)

    def _open(self) -> Engine:
        if (engine := self._engine) is None:
            raise ValueError("the model is closed; open it again")
        return engine

    def _tokenizer(self) -> object:
        if (tokenizer := self._open().tokenizer) is None:
            raise ValueError(self._no_tokenizer)
        return tokenizer

    def _checked(self, tokens: Iterable[int]) -> list[int]:
        ids = list(map(operator.index, tokens))
        for extreme in (min(ids), max(ids)) if ids else ():
            whole("token", extreme, 0, self.vocabulary - 1)
        return ids

    def _spell(self, tokens: Iterable[int]) -> bytes:
        tokenizer = self._tokenizer()
        return b"".join(_runner.piece(tokenizer, token) for token in self._checked(tokens))

    def _prompt(self, prompt: Prompt) -> Tokens:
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
