"""Sentences per second through a BERT with mean pooling, against its peers, from text to vectors on the host.

MODEL is a sentence-transformers folder. The sentences are those of Python's language reference. The peers get them
sorted by length, which wastes least on padding. Engines take turns, and a ratio is the median over the rounds of
a row's speed to the fastest float peer's, with its 90% interval.

It needs the shared library and transformers. On a CPU it needs sentence-transformers, and for --onnx, onnxruntime.
"""

import argparse
import ctypes
import random
import re
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from ratios import median_interval
from tables import print_row
from tokenizers import Tokenizer

Vectors = NDArray[np.float32]
Engine = Callable[[list[str]], Vectors]
Tokens = NDArray[np.int64]
MAX_TOKENS = 256
NORMALIZE_AND_TRUNCATE = 3
DEALT_TOGETHER = 32
Size, Text = ctypes.c_size_t, ctypes.c_char_p


def sentences(count: int) -> list[str]:
    prose = " ".join(" ".join(topics.values()).split())
    found = sorted({s for s in re.split(r"(?<=[.:?]) (?=[A-Z])", prose) if 10 <= len(s) <= 600})
    random.Random(0).shuffle(found)
    return [found[i % len(found)] for i in range(count)]


def options_struct(*fields: tuple[type, object]) -> object:
    """Lockstep's options start with their size, and those left off take their defaults."""
    members = [(f"field{i}", kind) for i, (kind, _) in enumerate([(Size, 0), *fields])]
    struct = type("Options", (ctypes.Structure,), {"_fields_": members})
    return ctypes.byref(struct(ctypes.sizeof(struct), *(value for _, value in fields)))


def lockstep(options: argparse.Namespace, quant: str, batch: int, width: int) -> Engine:
    library, error = ctypes.CDLL(options.library), ctypes.create_string_buffer(512)

    def call(name: str, *arguments: object) -> None:
        if getattr(library, name)(*arguments, error):
            sys.exit(error.value.decode())

    model, tokenizer, embedder = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p()
    path, converted = bytes(options.model), None if quant == "stored" else quant.encode()
    call("ls_model_open", path, options_struct((Text, options.device.encode()), (Text, converted)), ctypes.byref(model))
    call("ls_tokenizer_open", path, ctypes.byref(tokenizer))
    settings = options_struct((Size, batch), (Size, options.threads))
    call("ls_embedder_open", model, tokenizer, settings, ctypes.byref(embedder))
    asked = options_struct((Text, None), (Text, None), (Size, 0), (Size, MAX_TOKENS), (Size, NORMALIZE_AND_TRUNCATE))

    def embed(texts: list[str]) -> Vectors:
        encoded = [text.encode() for text in texts]
        joined = np.frombuffer(b"".join(encoded), np.uint8)
        lengths = np.fromiter(map(len, encoded), np.int64)
        spans = np.stack([joined.ctypes.data + lengths.cumsum() - lengths, lengths], axis=1)
        vectors = np.empty((len(texts), width), np.float32)
        call("ls_embed", embedder, spans.ctypes, Size(len(texts)), asked, vectors.ctypes)
        return vectors

    return embed


def padded(folder: Path, batch: int, forward: Callable[[Tokens, Tokens], torch.Tensor]) -> Engine:
    """The least that a padding engine must do. `forward` takes ids and a mask, and gives a vector for each token."""
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(MAX_TOKENS)

    def sums(rows: list[list[int]]) -> Iterator[torch.Tensor]:
        for first in range(0, len(rows), batch):
            lengths = np.array([len(row) for row in rows[first : first + batch]])
            mask = np.arange(lengths.max()) < lengths[:, None]
            ids = np.zeros(mask.shape, np.int64)
            ids[mask] = np.concatenate(rows[first : first + batch])
            states = forward(ids, mask.astype(np.int64))
            yield (torch.from_numpy(mask).to(states, non_blocking=True)[:, None] @ states)[:, 0]

    def embed(texts: list[str]) -> Vectors:
        rows = [encoding.ids for encoding in tokenizer.encode_batch_fast(texts)]
        order = np.argsort([len(row) for row in rows])
        with torch.inference_mode():
            vectors = torch.nn.functional.normalize(torch.cat(list(sums([rows[i] for i in order]))).float())
        return np.asarray(vectors.cpu().numpy()[np.argsort(order)])

    return embed


def onnx_runtime(options: argparse.Namespace, file: Path, batch: int) -> Engine:
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = options.threads
    session = onnxruntime.InferenceSession(file, settings, providers=["CPUExecutionProvider"])

    def forward(ids: Tokens, mask: Tokens) -> torch.Tensor:
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        return torch.from_numpy(session.run(None, inputs)[0])

    return padded(options.model, batch, forward)


def cpu_peers(options: argparse.Namespace) -> Iterator[tuple[str, Engine]]:
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(str(options.model), device="cpu", model_kwargs={"dtype": "float32"})
    model.max_seq_length = MAX_TOKENS
    for batch in options.batch:
        yield (
            f"sentence-transformers, batch {batch}",
            partial(model.encode, batch_size=batch, normalize_embeddings=True),
        )
        if options.onnx:
            yield f"ONNX Runtime, batch {batch}", onnx_runtime(options, options.onnx, batch)


def gpu_peers(options: argparse.Namespace) -> Iterator[tuple[str, Engine]]:
    model = transformers.BertModel.from_pretrained(options.model, dtype="float16", add_pooling_layer=False).cuda()

    def forward(*inputs: Tokens) -> torch.Tensor:
        return model(*(torch.from_numpy(x).cuda(non_blocking=True) for x in inputs))[0]

    for batch in options.batch:
        yield f"transformers, f16, batch {batch}", padded(options.model, batch, forward)


def make_bert_base(tokenizer: Path, folder: Path) -> Path:
    torch.manual_seed(0)
    shutil.copy(tokenizer / "tokenizer.json", folder)
    transformers.BertModel(transformers.BertConfig()).half().save_pretrained(folder)
    return folder


def compare(options: argparse.Namespace) -> None:
    texts = sorted(sentences(options.sentences), key=len)
    on_cpu = options.device.startswith("cpu")
    parts = options.rounds if on_cpu else 1  # a CPU's rounds share the sentences out
    shares = [[t for i, t in enumerate(texts) if i // DEALT_TOGETHER % parts == part] for part in range(parts)]
    peers = dict(cpu_peers(options) if on_cpu else gpu_peers(options))
    engines, expected = dict(peers), next(iter(peers.values()))(shares[0])
    for batch in options.batch if options.onnx_int8 else ():
        engines[f"ONNX Runtime, int8, batch {batch}"] = onnx_runtime(options, options.onnx_int8, batch)
    for quant in options.quant:
        for rows in options.rows:
            name = f"Lockstep, {quant}" + (f", {rows} tokens a pass" if rows else "")
            engines[name] = lockstep(options, quant, rows, expected.shape[1])
    cosines = {name: (engine(shares[0]) * expected).sum(axis=1).min() for name, engine in engines.items()}
    seconds: dict[str, list[float]] = {name: [] for name in engines}
    for turn in range(options.rounds):
        for name in random.Random(turn).sample(list(engines), len(engines)):
            time.sleep(0.05)  # for the last engine's threads to stop spinning
            start = time.perf_counter()
            engines[name](shares[turn % parts])
            seconds[name].append(time.perf_counter() - start)
    whole = {name: sum(s) if parts > 1 else statistics.median(s) for name, s in seconds.items()}
    best = seconds[min(peers, key=whole.__getitem__)]
    print(f"{len(texts)} sentences of {len(texts[0])} to {len(texts[-1])} characters, {options.threads} threads")
    print_row("Engine", "Sentences/s", "Ratio", "Least cosine with the first", heading=True)
    for name, times in seconds.items():
        ratio, low, high = median_interval([theirs / own for theirs, own in zip(best, times, strict=True)])
        print_row(
            name, f"{len(texts) / whole[name]:,.0f}", f"{ratio:.2f} ({low:.2f}-{high:.2f})", f"{cosines[name]:.6f}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("--bert-base", action="store_true", help="random f16 weights, with only MODEL's tokenizer")
    parser.add_argument("--library", default="build/liblockstep.so")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--quant", nargs="+", default=["stored", "q8_0"])
    parser.add_argument("--rows", nargs="+", type=int, default=[0], help="Lockstep's tokens in a pass")
    parser.add_argument("--batch", nargs="+", type=int, default=[32], help="the peers' sentences in a pass")
    parser.add_argument("--onnx", type=Path, help="MODEL as an ONNX file")
    parser.add_argument("--onnx-int8", type=Path, help="the same, quantized")
    parser.add_argument("--sentences", type=int, default=2000)
    parser.add_argument("--rounds", type=int, default=11)
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    transformers.logging.set_verbosity_error()
    with tempfile.TemporaryDirectory() as folder:
        if options.bert_base:
            options.model = make_bert_base(options.model, Path(folder))
        compare(options)


if __name__ == "__main__":
    main()
