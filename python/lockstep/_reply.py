"""Replies: whole, or as an iterator. For that, the library runs on a thread that the reader pulls from."""

import asyncio
import os
import threading
import weakref
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import Literal, NamedTuple, TypeVar, cast

T = TypeVar("T")
Finish = Literal["end", "stop", "max_tokens", "context", "cancelled"]


class Event(NamedTuple):
    """A part of a reply, without its format's tags: a piece of the answer or of the reasoning, or a whole tool call."""

    kind: Literal["text", "reasoning", "tool_call"]
    text: str  # of a tool call, its arguments as JSON
    name: str | None = None  # of a tool call's function


class Outcome(NamedTuple):
    """How a reply ended, and what it took."""

    finish: Finish
    prompt_tokens: int
    cached_tokens: int  # of the prompt's, those that an earlier call had left in the cache
    reply_tokens: int


class ToolCall(NamedTuple):
    name: str
    arguments: str  # JSON, as the model wrote it


@dataclass(frozen=True)
class Completion:
    """A whole reply. Log-probabilities are None unless asked for, and come before any bias, penalty or temperature."""

    text: str  # the answer, without the next two
    reasoning: str
    tool_calls: list[ToolCall]
    finish: Finish
    prompt: list[int]
    tokens: list[int]  # all that were sampled, with any that ended the reply
    logprobs: list[float] | None  # one for each of those
    top_logprobs: list[dict[int, float]] | None  # likewise, by token, the most likely first
    prompt_logprobs: list[float] | None  # one for each of the prompt's tokens but its first
    prompt_top_logprobs: list[dict[int, float]] | None
    cached_tokens: int = field(compare=False)  # of the prompt's, those that other replies had left in the cache


Emit = Callable[[str | Event], bool]  # False asks its caller to stop; an empty text only checks for that
Produce = Callable[[Emit, bool], Completion | None]  # the flag asks for events in place of text


def thread_for(work: Callable[[], T], result: Future[T]) -> threading.Thread:
    """A daemon, so that work which nobody waits for does not hold up the interpreter's exit."""

    def run() -> None:
        try:
            result.set_result(work())
        except BaseException as error:
            result.set_exception(error)

    return threading.Thread(target=run, name="lockstep", daemon=True)


class _Producer:
    """The model's side of a reply, which starts at the first read. Any threads may read it or stop it."""

    def __init__(self, produce: Produce) -> None:
        self._unstarted = [produce]  # popping is atomic, so one reader starts it
        self._process: int | None = None
        self._form: dict[str, bool] = {}
        self._thread: threading.Thread | None = None
        self._wanted = True
        self._pieces: SimpleQueue[str | Event | None] = SimpleQueue()
        self._permits: SimpleQueue[None] = SimpleQueue()
        self._permits.put(None)  # the model runs one piece ahead, so that it need not wait for the reader to wake
        self._outcome: Future[Completion | None] = Future()

    def read(self, events: bool) -> str | Event | Completion | None:
        """The next piece; or at the end, the whole; or None once it has been stopped."""
        self._process = self._process or os.getpid()
        if self._wanted and self._process != os.getpid():
            raise RuntimeError("this reply began before the fork, and only the parent can read it; ask for a new one")
        if self._wanted and self._form.setdefault("events", events) != events:
            raise RuntimeError("a reply is read either as text or as events; keep to the way that it began")
        try:
            self._start(events)
            piece = self._pieces.get() if self._wanted else None
        except BaseException:  # such as a KeyboardInterrupt
            self.stop()
            raise
        if piece is not None and self._wanted:
            self._permits.put(None)
            return piece
        self._pieces.put(None)  # for any other reader
        if not self._wanted:
            return None
        outcome = self._outcome.result()
        self.stop()
        return outcome

    def stop(self) -> None:
        self._wanted = False
        self._unstarted.clear()
        self._pieces.put(None)
        self._permits.put(None)
        # The garbage collector can end up here on any thread.
        if self._thread and self._thread.is_alive() and self._thread is not threading.current_thread():
            self._thread.join()

    def _start(self, events: bool) -> None:
        try:
            produce = self._unstarted.pop()
        except IndexError:
            return
        self._outcome.add_done_callback(lambda _: self._pieces.put(None))
        self._thread = thread_for(lambda: produce(self._emit, events), self._outcome)
        self._thread.start()

    def _emit(self, piece: str | Event) -> bool:
        if piece and self._wanted:
            self._pieces.put(piece)
            self._permits.get()
        return self._wanted


class Reply(Iterator[str]):
    """The pieces of a reply, sampled as they are read. Closing or dropping it stops the model.

    `completion` and `outcome` are None until the last piece has been read. `async for` reads it too.
    """

    def __init__(self, produce: Produce) -> None:
        self._producer = _Producer(produce)
        weakref.finalize(self, self._producer.stop)  # also at exit, before the devices go
        self.completion: Completion | None = None
        self.outcome: Outcome | None = None

    @property
    def tokens(self) -> list[int] | None:
        """The ids that were sampled, once the last piece has been read. Tokenizing the text need not give these."""
        return self.completion.tokens if self.completion else None

    def __next__(self) -> str:
        if (piece := self._read(events=False)) is None:
            raise StopIteration
        return cast(str, piece)

    def events(self) -> Iterator[Event]:
        """The reply as answer, reasoning and tool calls, to be read in place of its text."""
        while (event := self._read(events=True)) is not None:
            yield cast(Event, event)

    def __aiter__(self) -> AsyncIterator[str]:
        return cast(AsyncIterator[str], self._read_async(events=False))

    def aevents(self) -> AsyncIterator[Event]:
        """`events`, for `async for`."""
        return cast(AsyncIterator[Event], self._read_async(events=True))

    def close(self) -> None:
        """Stops the model, and leaves the cache to its next call. Any thread may call it, even while another reads."""
        self._producer.stop()

    def _read(self, events: bool) -> str | Event | None:
        piece = self._producer.read(events)
        if not isinstance(piece, Completion):
            return piece
        self.completion = piece
        self.outcome = Outcome(piece.finish, len(piece.prompt), piece.cached_tokens, len(piece.tokens))
        return None

    async def _read_async(self, events: bool) -> AsyncIterator[str | Event]:
        try:
            while (piece := await asyncio.to_thread(self._read, events)) is not None:
                yield piece
        except asyncio.CancelledError:  # the piece that was on its way is lost
            await asyncio.to_thread(self.close)
            raise
