from collections.abc import Callable

version: str
numerics_version: int
default_threads: int

def run(
    kernel: str,
    device: object,
    stream: int,
    capsules: tuple[object, ...],
    numbers: tuple[float, ...],
    allocate_scratch: Callable[[int], object],
    weights: object,
    c4_columns: int,
    /,
) -> None: ...
def open_device(name: str, threads: int, /) -> object: ...
def disown_device(device: object, /) -> None: ...
def open_weights(
    device: object, format: str, rows: int, columns: int, data: object, scales: list[float], /
) -> object: ...
def kv_cache_bytes(device: object, capacity: int, kv_heads: int, head_size: int, window: int, /) -> int: ...
def device_names() -> list[str]: ...
