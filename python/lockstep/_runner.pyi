from collections.abc import Callable

from ._model import Settings
from ._reply import Finish

# Returns the model, its device, its vocabulary's size and its longest context.
def open_model(
    path: bytes, device: str | None, quant: str | None, threads: int, gpu_memory: int, context: int, /
) -> tuple[object, str, str | None, int, int]: ...
def open_context(model: object, length: int, batch: int, threads: int, /) -> object: ...
def open_tokenizer(path: bytes, chat_template: str | None, date: str | None, /) -> object: ...
def open_grammar(tokenizer: object, kind: int, source: str, /) -> object: ...

# Returns None if there is nothing to enforce.
def open_tool_grammar(
    tokenizer: object, tools: str, names: str | None, required: bool, kind: int, answer: str | None, /
) -> object: ...
def is_hub_name(name: bytes, /) -> bool: ...
def download(name: bytes, /) -> bytes: ...
def encode(tokenizer: object, text: str, bos: bool, special: bool, limit: int, /) -> bytes: ...

# Also returns the flags for `generate`. With `needs_calls`, a template with no known form of calls gets the plain one.
def encode_chat(
    tokenizer: object,
    messages: str,
    tools: str | None,
    variables: str | None,
    limit: int,
    think: bool,
    needs_calls: bool,
    /,
) -> tuple[bytes, int]: ...
def piece(tokenizer: object, token: int, /) -> bytes: ...
def reuse(context: object, tokens: bytes, /) -> int: ...
def feed(context: object, tokens: bytes, wants_logits: bool, /) -> bytes: ...

# Also returns the number of tokens sampled.
def generate(
    context: object,
    tokenizer: object,
    prompt: bytes,
    settings: Settings,
    flags: int,
    tools: str | None,
    grammar: object,
    on_text: Callable[[str], bool],
    on_event: Callable[[str, str, str | None], bool] | None,
    /,
) -> tuple[Finish, int]: ...
