"""A reply as an iterator. The library pushes text to a callback, so it runs on a thread that the reader pulls from."""

import sys
import threading
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Literal, NamedTuple, TypeVar

T = TypeVar("T")
Finish = Literal["end", "stop", "max_tokens", "context", "cancelled"]
Emit = Callable[[str], bool]  # False asks its caller to stop; an empty text only checks for that


class Outcome(NamedTuple):
    """How a reply ended, and what it took."""

    finish: Finish
    prompt_tokens: int
    cached_tokens: int  # of the prompt's, those that an earlier call had left in the cache
    reply_tokens: int


def thread_for(work: Callable[[], T], result: Future[T]) -> threading.Thread:
    """A daemon, so that work which nobody waits for does not hold up the interpreter's exit."""

    def run() -> None:
        try:
            result.set_result(work())
        except BaseException as error:
            result.set_exception(error)

    return threading.Thread(target=run, name="lockstep", daemon=True)


def _pull(produce: Callable[[Emit], Outcome]) -> Generator[str, None, Outcome]:
    pieces: SimpleQueue[str | None] = SimpleQueue()
    permits: SimpleQueue[None] = SimpleQueue()
    permits.put(None)  # the producer runs one piece ahead, so that it need not wait for the reader to wake
    wanted = True

    def emit(piece: str) -> bool:
        if piece:
            pieces.put(piece)
            permits.get()
        return wanted

    outcome: Future[Outcome] = Future()
    outcome.add_done_callback(lambda _: pieces.put(None))
    producer = thread_for(lambda: produce(emit), outcome)
    try:
        producer.start()
        while (piece := pieces.get()) is not None:
            permits.put(None)
            yield piece
    finally:
        wanted = False
        permits.put(None)
        # The garbage collector can end up here on any thread, and at exit, when daemons no longer run.
        if not sys.is_finalizing() and producer.is_alive() and producer is not threading.current_thread():
            producer.join()
    return outcome.result()


class Reply(Iterator[str]):
    """The pieces of a reply, drawn as they are read. Closing or dropping it stops the model.

    `outcome` is None until the last piece has been read.
    """

    def __init__(self, produce: Callable[[Emit], Outcome]) -> None:
        self._pieces = _pull(produce)
        self.outcome: Outcome | None = None

    def __next__(self) -> str:
        try:
            return next(self._pieces)
        except StopIteration as end:
            self.outcome = self.outcome or end.value
            raise

    def close(self) -> None:
        """Stops the model, and leaves the cache to its next call."""
        self._pieces.close()
