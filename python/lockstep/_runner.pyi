from collections.abc import Callable
from typing import TypeAlias

from ._checkpoint import Queue
from ._options import Settings
from ._reply import Finish

# Each is a name, an address, an ls_type, rows and columns.
Tensors: TypeAlias = tuple[Queue, tuple[tuple[str, int, int, int, int], ...]]

# Returns the model, its device, its vocabulary's size and its longest context.
def open_model(
    path: bytes,
    device: str | None,
    quant: str | None,
    threads: int,
    gpu_memory: int,
    context: int,
    tensors: Tensors = ...,
    /,
) -> tuple[object, str, str | None, int, int]: ...
def open_context(model: object, length: int, batch: int, threads: int, sequences: int, /) -> object: ...
def open_tokenizer(path: bytes, chat_template: str | None, date: str | None, /) -> object: ...
def open_grammar(tokenizer: object, kind: int, source: str, /) -> object: ...

# Returns None if there is nothing to enforce.
def open_tool_grammar(
    tokenizer: object, tools: str, names: str | None, flags: int, kind: int, answer: str | None, /
) -> object: ...
def is_hub_name(name: bytes, /) -> bool: ...
def download(name: bytes, /) -> bytes: ...
def encode(tokenizer: object, text: str, bos: bool, special: bool, limit: int, /) -> bytes: ...

# Also returns the flags for a reply. With `needs_calls`, a template with no known form of calls gets the plain one.
def encode_chat(
    tokenizer: object,
    messages: str,
    tools: str | None,
    variables: str | None,
    limit: int,
    flags: int,
    cue: bool,
    needs_calls: bool,
    /,
) -> tuple[bytes, int]: ...
def piece(tokenizer: object, token: int, /) -> bytes: ...
def reuse(context: object, tokens: bytes, sequence: int = 0, /) -> int: ...
def feed(context: object, tokens: bytes, wants_logits: bool, /) -> bytes: ...
def open_reply(tokenizer: object, settings: Settings, /) -> object: ...

# Of a reply that has ended: also its cached tokens, and then the buffers that replies.c lists.
def result(reply: object, /) -> tuple[Finish, int, list[bytes]]: ...
def generate(
    context: object,
    tokenizer: object,
    prompt: bytes,
    reply: object,
    on_text: Callable[[str], bool],
    on_event: Callable[[str, str, str | None], bool] | None,
    /,
) -> None: ...
def open_scheduler(context: object, tokenizer: object, /) -> object: ...

# Returns an id. The reply must be kept until `step` has returned that, which it does as uint64.
def submit(scheduler: object, prompt: bytes, reply: object, group: int, /) -> int: ...
def cancel(scheduler: object, id: int, /) -> None: ...
def step(scheduler: object, /) -> bytes: ...
def open_device(name: str, /) -> object: ...

# Returns whether they fit in place.
def update(model: object, tensors: Tensors, /) -> bool: ...

# Each is a sequence, its tokens, how many of the last want logits, and the address for those.
def feed_to_device(context: object, queue: Queue, feeds: tuple[tuple[int, bytes, int, int], ...], /) -> None: ...

# A vector's dimensions, or None for a model that generates.
def describe_embedder(model: object, /) -> int | None: ...
def open_embedder(model: object, tokenizer: object, threads: int, /) -> object: ...

# With a query, it reranks. The rest are ls_embed_options.
def embed(
    embedder: object,
    query: str | None,
    texts: tuple[str, ...],
    prompt_name: str | None,
    prompt: str | None,
    dimensions: int,
    max_tokens: int,
    flags: int,
    /,
) -> bytearray: ...
