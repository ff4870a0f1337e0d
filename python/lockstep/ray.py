"""Lockstep on a Ray cluster. A result has the same bits on every worker, so any task may be retried anywhere."""

from __future__ import annotations

import asyncio
import dataclasses
import json
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

import pyarrow as pa
import ray

from ._model import Messages, Model, Prompt
from ._reply import Completion

# What `Model` takes for its path; or a function that opens one, such as functools.partial(Model, path, quant="q8_0").
Source = str | Callable[[], Model]

_LOGPROBS = pa.list_(pa.float32())
_REPLY_COLUMNS = {
    "text": pa.string(),
    "reasoning": pa.string(),
    "tool_calls": pa.list_(pa.struct({"name": pa.string(), "arguments": pa.string()})),
    "finish": pa.string(),
    "tokens": pa.list_(pa.int32()),
}
_ASKED_COLUMNS = {
    "logprobs": _LOGPROBS,
    "prompt_logprobs": _LOGPROBS,
    "top_logprobs": pa.list_(pa.map_(pa.int32(), pa.float32())),
}


def _without_nulls(value: Any) -> Any:
    """Arrow gives each object the keys of all the others in its column."""
    if isinstance(value, dict):
        return {key: _without_nulls(member) for key, member in value.items() if member is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value


def _open(source: Source) -> Model:
    """By a path, it keeps to the processors that Ray gave this worker, and to the CPU unless that has a GPU."""
    if callable(source):
        return source()
    given = ray.get_runtime_context().get_assigned_resources()
    return Model(source, None if given.get("GPU") else "cpu", threads=math.ceil(given.get("CPU") or 1))


class _Stage:
    def __init__(self, source: Source, task: str, column: str, options: Mapping[str, Any]) -> None:
        self.model, self.task, self.column, self.options = _open(source), task, column, options

    def __call__(self, batch: pa.Table) -> pa.Table:
        asked = {name: kind for name, kind in _ASKED_COLUMNS.items() if self.options.get(name)}
        columns = {"logprobs": _LOGPROBS} if self.task == "score" else _REPLY_COLUMNS | asked
        if taken := sorted(columns.keys() & batch.column_names):
            raise ValueError(f"the results need the column {taken[0]!r}; rename the dataset's own")
        inputs = batch[self.column].to_pylist()
        if self.task == "score":
            return batch.append_column("logprobs", pa.array(self.model.score(inputs, progress=False), _LOGPROBS))
        if self.task == "chat":
            inputs = [json.loads(each) if isinstance(each, str) else _without_nulls(each) for each in inputs]
        seeds = [{"seed": seed} for seed in batch["seed"].to_pylist()] if "seed" in batch.column_names else None
        run: Any = self.model.chat_batch if self.task == "chat" else self.model.generate_batch
        replies = run(inputs, n=1, each=seeds, progress=False, **self.options)
        for name, kind in columns.items():
            batch = batch.append_column(name, pa.array([getattr(reply, name) for reply in replies], kind))
        return batch


def stage(
    dataset: ray.data.Dataset,
    model: Source,
    task: Literal["generate", "chat", "score"],
    *,
    column: str = "prompt",
    options: Mapping[str, Any] | None = None,
    batch_size: int = 1024,
    **remote: Any,
) -> ray.data.Dataset:
    """Runs a dataset's `column` through `Model.generate_batch`, `chat_batch` or `score`, with a model on each worker.

    Replies add the columns text, reasoning, tool_calls, finish and tokens, and any log-probabilities asked for.
    A column named seed gives each row its own. `remote` goes to `map_batches`: `num_cpus`, `num_gpus` or `compute`.
    """
    if task not in ("generate", "chat", "score") or (task == "score" and options):
        raise ValueError(f"there is no task {task!r} with such options; use 'generate' or 'chat', or 'score' with none")
    return dataset.map_batches(
        _Stage,
        fn_constructor_args=(model, task, column, dict(options or {})),
        batch_size=batch_size,
        batch_format="pyarrow",
        **remote,
    )


class _Replica:
    def __init__(self, source: Source) -> None:
        self.model = _open(source)

    async def generate(self, prompt: Prompt, **options: Any) -> Completion:
        return await self.model.agenerate(prompt, **options)

    async def chat(self, messages: Messages, **options: Any) -> Completion:
        return await self.model.achat(messages, **options)

    async def score(self, texts: Iterable[Prompt]) -> Any:
        return await asyncio.to_thread(self.model.score, texts, progress=False)

    async def __call__(self, request: Any) -> Any:
        from starlette.responses import JSONResponse

        try:
            body = await request.json()
            return dataclasses.asdict(await (self.chat if "messages" in body else self.generate)(**body))
        except (TypeError, ValueError) as error:
            return JSONResponse({"error": {"message": str(error)}}, 400)


def deployment(model: Source, **options: Any) -> Any:
    """An application for `ray.serve.run`. `options` go to `serve.deployment`: `num_replicas` or `ray_actor_options`.

    Its handle has `generate`, `chat` and `score`. Over HTTP it takes the arguments of one of the first two as a JSON
    object, and gives a `Completion` as another. Each replica batches the requests that overlap.
    """
    from ray import serve

    return serve.deployment(_Replica, **{"name": "lockstep", "max_ongoing_requests": 512, **options}).bind(model)
