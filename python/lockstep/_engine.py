"""A model's open handles, and the two ways in which they run a reply: by itself, or on the scheduler."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ._options import SCORE_PROMPT, Settings
from ._reply import Completion, Emit, Event, ToolCall

missing_runner: ImportError | None = None
try:
    import lockstep._runner as _runner
except ImportError as error:
    missing_runner = error

# A call can be interrupted only between forward passes, and a CPU can spend many seconds on a large one.
CPU_BATCH, GPU_BATCH = 64, 2048
CPU_SEQUENCES, GPU_SEQUENCES = 64, 256
TOKEN_VALUE = np.dtype([("token", np.int32), ("value", np.float32)])  # ls_token_value

Tokens = NDArray[np.int32]


def require_runner() -> None:
    if missing_runner:
        raise ImportError(
            "lockstep.Model needs jansson, PCRE2, utf8proc and xxHash; install them (on Debian: apt install "
            "pkg-config libjansson-dev libpcre2-dev libutf8proc-dev libxxhash-dev libcurl4-openssl-dev "
            "nettle-dev), and then lockstep again"
        ) from missing_runner


class Request(NamedTuple):
    prompt: Tokens
    settings: Settings


def _completion(request: Request, reply: object, cached: int = 0) -> Completion:
    finish, found, (text, reasoning, calls, tokens, scores, tops) = _runner.result(reply)
    prompt, settings = request
    words = calls.decode().split("\0")
    logprobs: list[float] = np.frombuffer(scores, np.float32).tolist()
    top: list[Any] = np.frombuffer(tops, TOKEN_VALUE).reshape(len(logprobs), -1).tolist() if tops else []
    of_prompt = len(prompt) - 1 if settings.flags & SCORE_PROMPT else 0
    return Completion(
        text=text.decode(),
        reasoning=reasoning.decode(),
        tool_calls=[ToolCall(*pair) for pair in zip(words[::2], words[1::2], strict=False)],
        finish=finish,
        prompt=prompt.tolist(),
        tokens=np.frombuffer(tokens, np.int32).tolist(),
        logprobs=logprobs[of_prompt:] if settings.scored else None,
        top_logprobs=[dict(row) for row in top[of_prompt:]] if settings.top_count else None,
        prompt_logprobs=logprobs[:of_prompt] if settings.flags & SCORE_PROMPT else None,
        prompt_top_logprobs=[dict(row) for row in top[:of_prompt]] if of_prompt and settings.top_count else None,
        cached_tokens=cached + found,
    )


class _Job(NamedTuple):
    request: Request
    reply: object
    group: int
    future: Future[Completion]
    owner: threading.Thread

    def is_abandoned(self) -> bool:
        """The process is ending, and will not wait for the thread that asked."""
        return not threading.main_thread().is_alive() and (self.owner.daemon or not self.owner.is_alive())


def _settle(future: Future[Completion], outcome: Completion | BaseException) -> None:
    if not future.set_running_or_notify_cancel():
        return
    if isinstance(outcome, BaseException):
        future.set_exception(outcome)
    else:
        future.set_result(outcome)


@dataclass
class _Local:
    """What a forked child cannot take over from its parent."""

    lock: threading.Lock = field(default_factory=threading.Lock)  # a Condition would stay locked after a Ctrl-C
    idle: deque[tuple[str, object]] = field(default_factory=lambda: deque(maxlen=1))  # the last salt and context
    busy: int = 0  # contexts in use
    batches: set[threading.Lock] = field(default_factory=set)  # each is held until its batch ends
    scheduler: object = None
    embedder: object = None
    inbox: list[_Job] = field(default_factory=list)
    thread: threading.Thread | None = None  # which has the scheduler, for as long as there is work


class Engine:
    """A call in progress holds on to this, so closing a model takes nothing from under it."""

    def __init__(self, model: object, length: int, on_cpu: bool, threads: int, sequences: int | None) -> None:
        self.model, self.length, self.threads = model, length, threads
        self.batch = CPU_BATCH if on_cpu else GPU_BATCH
        self.sequences = sequences or (CPU_SEQUENCES if on_cpu else GPU_SEQUENCES)
        self.tokenizer: object = None
        self._groups = count(1)
        self._gpu_process = None if on_cpu else os.getpid()
        self._locals: dict[int, _Local] = {}

    def _local(self) -> _Local:
        if self._gpu_process not in (None, os.getpid()):
            raise RuntimeError("a GPU's driver does not survive a fork; start this process with the 'spawn' method")
        return self._locals.get(os.getpid()) or self._locals.setdefault(os.getpid(), _Local())

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Nothing runs meanwhile. The scheduler's replies end by themselves, but a streamed one only as it is read."""
        local = self._local()
        while True:
            with local.lock:
                if local.busy:
                    raise RuntimeError("a call or a reply is in progress; read it to its end, or close it")
                thread, batches = local.thread, local.batches.copy()
                if not thread and not batches:
                    yield
                    return
            for running in batches:
                with running:
                    pass
            if thread:
                thread.join()

    def replace(self, model: object) -> None:
        """While it is alone."""
        self.model, local = model, self._local()
        local.idle.clear()
        local.scheduler = None

    @contextmanager
    def embedder(self) -> Iterator[object]:
        """Calls take turns, since each fills the device."""
        local = self._local()
        with local.lock:
            local.embedder = local.embedder or _runner.open_embedder(self.model, self.tokenizer, self.threads)
            yield local.embedder

    # ---- One reply by itself ----

    @contextmanager
    def context(self, salt: str = "") -> Iterator[object]:
        """Calls that overlap each get a context of their own, so none waits for another."""
        local = self._local()
        with local.lock:
            local.busy += 1
            last_salt, context = local.idle.pop() if local.idle else (None, None)
        try:
            if last_salt != salt:
                batch = 0 if self._gpu_process else CPU_BATCH  # 0: the library's choice
                context, last_salt = _runner.open_context(self.model, self.length, batch, self.threads, 1), salt
            yield context
        finally:
            with local.lock:
                local.busy -= 1
                local.idle.extend([] if last_salt is None else [(last_salt, context)])

    def stream(self, request: Request, emit: Emit, events: bool) -> Completion | None:
        """None if it was stopped before its first token."""
        prompt, settings = request
        reply = _runner.open_reply(self.tokenizer, settings)
        # An event can be long in coming, so the text is still heard, to check whether the reply is wanted.
        on_text = (lambda _: emit("")) if events else emit
        on_event = (lambda *fields: emit(Event(*fields))) if events else None
        ahead = 0 if settings.flags & SCORE_PROMPT else len(prompt) - 1
        with self.context(settings.salt) as context:
            cached = _runner.reuse(context, prompt[: ahead + 1].tobytes())
            for start in range(cached, ahead, self.batch):
                _runner.feed(context, prompt[:ahead][start : start + self.batch].tobytes(), False)
                if not emit(""):
                    return None
            _runner.generate(context, self.tokenizer, prompt[ahead:].tobytes(), reply, on_text, on_event)
        return _completion(request, reply, cached)

    # ---- On the scheduler ----

    @contextmanager
    def group(self) -> Iterator[int]:
        """For a batch, whose replies run in order, with one set of weights. Groups share the sequences evenly."""
        local, running = self._local(), threading.Lock()
        with running:
            try:
                with local.lock:
                    local.batches.add(running)
                yield next(self._groups)
            finally:
                local.batches.discard(running)

    def submit(self, request: Request, group: int) -> Future[Completion]:
        """Any thread may call this, or cancel the future."""
        local = self._local()
        reply = _runner.open_reply(self.tokenizer, request.settings)
        job = _Job(request, reply, group, Future(), threading.current_thread())
        with local.lock:
            if local.scheduler is None:
                context = _runner.open_context(self.model, self.length, 0, self.threads, self.sequences)
                local.scheduler = _runner.open_scheduler(context, self.tokenizer)
            local.inbox.append(job)
            if local.thread is None:
                thread = threading.Thread(target=self._serve, args=(local,), name="lockstep")
                thread.start()
                local.thread = thread
        return job.future

    def _serve(self, local: _Local) -> None:
        with local.lock:  # Ctrl-C may have kept `submit` from noting this thread
            local.thread = local.thread or threading.current_thread()
            if local.thread is not threading.current_thread():
                return
        jobs: dict[int, _Job] = {}
        while True:
            with local.lock:
                new, local.inbox = local.inbox, []
                if not new and not jobs:
                    local.thread = None
                    return
                scheduler = local.scheduler
            for job in new:
                try:
                    jobs[_runner.submit(scheduler, job.request.prompt.tobytes(), job.reply, job.group)] = job
                except Exception as error:
                    _settle(job.future, error)
            self._take_turn(scheduler, jobs)

    @staticmethod
    def _take_turn(scheduler: object, jobs: dict[int, _Job]) -> None:
        for number, job in jobs.items():
            if job.future.cancelled() or (job.is_abandoned() and job.future.cancel()):
                _runner.cancel(scheduler, number)
        for number in memoryview(_runner.step(scheduler)).cast("Q"):
            job = jobs.pop(number)
            try:
                _settle(job.future, _completion(job.request, job.reply))
            except Exception as error:
                _settle(job.future, error)
