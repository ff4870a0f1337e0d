#!/usr/bin/env python3
"""Copy a GGUF file with random weights of another type, to time a format that `lockstep quantize` cannot write."""

import argparse
from typing import Any

import gguf
import numpy as np

DRAWN_BLOCKS = 1 << 17
SIZES = (0.005, 0.05)  # the root mean square of a plausible block


def plausible_blocks(kind: Any) -> Any:
    """Of many blocks of random bytes, those that a model might have."""
    blocks = np.random.default_rng(0).integers(256, size=(DRAWN_BLOCKS, gguf.GGML_QUANT_SIZES[kind][1]), dtype=np.uint8)
    with np.errstate(all="ignore"):
        sizes = np.sqrt(np.square(gguf.dequantize(blocks, kind)).mean(axis=1))
    return blocks[(sizes > SIZES[0]) & (sizes < SIZES[1])]


def main() -> None:
    def kind(name: str) -> Any:
        return gguf.GGMLQuantizationType[name.upper()]

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source")
    parser.add_argument("result")
    parser.add_argument("type", type=kind, help="of the layers' matrices")
    parser.add_argument("--head", type=kind, default="q5_k", help="and of the embedding")
    options = parser.parse_args()
    reader = gguf.GGUFReader(options.source)
    writer = gguf.GGUFWriter(options.result, reader.fields["general.architecture"].contents())
    for name, field in reader.fields.items():
        if not name.startswith(("GGUF.", "general.")):
            writer.add_key_value(name, field.contents(), *field.types)
    pools = {each: plausible_blocks(each) for each in (options.type, options.head)}
    for tensor in reader.tensors:
        wanted = options.type if tensor.name.startswith("blk.") else options.head
        weights = gguf.GGML_QUANT_SIZES[wanted][0]
        if tensor.tensor_type == gguf.GGMLQuantizationType.F32 or tensor.shape[0] % weights:
            writer.add_tensor(tensor.name, tensor.data, raw_dtype=tensor.tensor_type)
            continue
        chosen = np.random.default_rng(tensor.data_offset).choice(pools[wanted], tensor.n_elements // weights)
        writer.add_tensor(tensor.name, chosen.reshape(*tensor.data.shape[:-1], -1), raw_dtype=wanted)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main()
