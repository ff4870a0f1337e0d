from collections.abc import Callable

from ._arrays import Framework

version: str
numerics_version: int
default_threads: int

def run(
    kernel: str,
    device: object,
    stream: int,
    framework: Framework,
    export: Callable[[object], object],
    operands: tuple[object, ...],
    numbers: tuple[float | bytes, ...],
    weights: object,
    c4_columns: int,
    /,
) -> None: ...
def open_device(name: str, threads: int, /) -> object: ...
def open_weights(
    device: object, format: str, rows: int, columns: int, data: object, scales: list[float], use: int, /
) -> object: ...
def kv_cache_bytes(device: object, capacity: int, kv_heads: int, head_size: int, window: int, /) -> int: ...
def device_names() -> list[str]: ...
