"""Keeps the scheduler supplied with a batch's requests, and shows how far it has come."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from itertools import islice
from queue import SimpleQueue

from ._engine import Engine, Request
from ._reply import Completion

AHEAD = 2  # times the sequences: the replies that are running or waiting


@contextmanager
def _progress(total: int, wanted: bool | None) -> Iterator[Callable[[], object]]:
    """Gives the function that counts a reply."""
    if wanted is None:
        wanted = "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())
    if not wanted:
        yield lambda: None
        return
    from tqdm.auto import tqdm

    with tqdm(total=total, unit="reply", leave=False) as bar:
        yield bar.update


def run_batch(engine: Engine, requests: Sequence[Request], progress: bool | None) -> list[Completion]:
    """The first failure is raised, as is a KeyboardInterrupt, and the rest are then cancelled."""
    waiting = iter(requests)
    futures: list[Future[Completion]] = []
    ended: SimpleQueue[Future[Completion]] = SimpleQueue()

    def submit(count: int) -> None:
        for request in islice(waiting, count):
            futures.append(engine.submit(request, group))
            futures[-1].add_done_callback(ended.put)

    try:
        with engine.group() as group, _progress(len(requests), progress) as count_reply:
            submit(AHEAD * engine.sequences)
            for _ in requests:
                ended.get().result()
                submit(1)
                count_reply()
    finally:
        for future in futures:
            future.cancel()
    return [future.result() for future in futures]
