"""Writes tiny llama GGUF files whose replies are known beforehand.

The layers add nothing to the residual stream, so the next token depends on the last alone: the head's row for a token
is the embedding of the token that it follows. Token ids below 256 are the bytes of the same value.
"""

import random
import struct
from dataclasses import dataclass
from itertools import pairwise

WIDTH = 64
CONTEXT = 128
ALIGNMENT = 32
F32 = 0
NORMAL, CONTROL, BYTE = 1, 3, 6

BOS, IM_START, IM_END, MERGED = 256, 257, 258, 259
VOCABULARY = 260

REPLY = "Hi, you-é!"  # follows a newline, as at the end of the chat cue
ESCAPES = "\x1b[2J\t\x07\x9b\x7f"  # follows "~"
LOOP = "abc"  # repeats for ever

CHATML = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message['role'] + '\n' + message['content'] + '<|im_end|>\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"
)
TOOL_TEMPLATE = (
    "{% if tools %}Call {{ tools | tojson }} in <tool_call>.{% endif %}"
    "{% for message in messages %}{% for call in message.tool_calls or [] %}"
    "{{ call.function.name }}{% for key, value in call.function.arguments.items() %} {{ key }}={{ value }}{% endfor %}"
    "{% endfor %}{% endfor %}" + CHATML
)


@dataclass
class Tensor:
    shape: tuple[int, ...]  # row length first
    values: list[float]
    kind: int = F32


def byte_spellings():
    """Byte-level BPE spells each byte as a printable character."""
    printable = {*range(33, 127), *range(161, 173), *range(174, 256)}
    others = [byte for byte in range(256) if byte not in printable]
    return [chr(byte if byte in printable else 256 + others.index(byte)) for byte in range(256)]


def metadata(architecture="llama"):
    sizes = {
        "block_count": 1,
        "context_length": CONTEXT,
        "embedding_length": WIDTH,
        "feed_forward_length": WIDTH,
        "attention.head_count": 1,
        "attention.layer_norm_rms_epsilon": 1e-5,
    }
    return {
        "general.architecture": architecture,
        **{f"{architecture}.{key}": value for key, value in sizes.items()},
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "gpt-2",
        "tokenizer.ggml.tokens": [*byte_spellings(), "<|begin|>", "<|im_start|>", "<|im_end|>", "zz"],
        "tokenizer.ggml.token_type": [NORMAL] * 256 + [CONTROL] * 3 + [NORMAL],
        "tokenizer.ggml.merges": ["z z"],
        "tokenizer.ggml.bos_token_id": BOS,
        "tokenizer.ggml.eos_token_id": IM_END,
        "tokenizer.ggml.add_bos_token": True,
        "tokenizer.chat_template": CHATML,
    }


def sentencepiece_metadata():
    """The same ids from a tokenizer that starts each text with a space. Its template prints the first message."""
    keys = metadata()
    keys["tokenizer.ggml.tokens"][:256] = [f"<0x{byte:02X}>" for byte in range(256)]
    keys["tokenizer.ggml.token_type"][:256] = [BYTE] * 256
    keys["tokenizer.ggml.tokens"][ord(" ")], keys["tokenizer.ggml.token_type"][ord(" ")] = "▁", NORMAL
    del keys["tokenizer.ggml.merges"], keys["tokenizer.ggml.pre"]
    return keys | {
        "tokenizer.ggml.model": "llama",
        "tokenizer.ggml.scores": [0.0] * VOCABULARY,
        "tokenizer.chat_template": "{{ messages[0].content }}",
    }


def successors():
    chains = [[*f"\n{REPLY}".encode(), IM_END], [*f"~{ESCAPES}".encode(), IM_END], (LOOP + LOOP[0]).encode()]
    pairs = [pair for chain in chains for pair in pairwise(chain)]
    assert len(dict(pairs)) == len(pairs), "a byte can have only one successor"
    return pairs


def tensors(pairs=None, vocabulary=VOCABULARY):
    generator = random.Random(1)
    embedding = [generator.choices((-1.0, 1.0), k=WIDTH) for _ in range(vocabulary)]
    head = [[0.0] * WIDTH for _ in range(vocabulary)]
    for token, successor in pairs or successors():
        head[successor] = [a + b for a, b in zip(head[successor], embedding[token], strict=True)]

    def table(rows):
        return Tensor((WIDTH, len(rows)), [value for row in rows for value in row])

    norms = ["output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"]
    matrices = ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"]
    return {
        "token_embd.weight": table(embedding),
        "output.weight": table(head),
        **{f"{name}.weight": Tensor((WIDTH,), [1.0] * WIDTH) for name in norms},
        **{f"blk.0.{name}.weight": table([[0.0] * WIDTH] * WIDTH) for name in matrices},
    }


def random_tensors():
    """For logits that depend on every token before them."""
    generator = random.Random(2)
    weights = tensors()
    for tensor in weights.values():
        if len(tensor.shape) == 2:
            tensor.values = [generator.gauss(0, 0.2) for _ in tensor.values]
    return weights


def scripted(pieces, template=TOOL_TEMPLATE):
    """The keys and weights of a model that follows a newline with these pieces. One in a list is a control token."""
    keys = metadata() | {"tokenizer.chat_template": template, "llama.context_length": 2048}
    letters = byte_spellings()
    for piece in pieces:
        control = isinstance(piece, list)
        data = piece.encode() if isinstance(piece, str) else piece
        keys["tokenizer.ggml.tokens"].append(piece[0] if control else "".join(letters[byte] for byte in data))
        keys["tokenizer.ggml.token_type"].append(CONTROL if control else NORMAL)
    end = VOCABULARY + len(pieces)
    return keys, tensors(list(pairwise([ord("\n"), *range(VOCABULARY, end), IM_END])), end)


def pack_string(text):
    return struct.pack("<Q", len(text.encode())) + text.encode()


def pack_value(value):
    """The GGUF type and the bytes of a value."""
    if isinstance(value, str):
        return 8, pack_string(value)
    if isinstance(value, list):
        kind = {str: 8, int: 5, float: 6}[type(value[0])]
        return 9, struct.pack("<IQ", kind, len(value)) + b"".join(pack_value(item)[1] for item in value)
    kind, code = {int: (5, "<i") if value < 0 else (4, "<I"), float: (6, "<f"), bool: (7, "<?")}[type(value)]
    return kind, struct.pack(code, value)


def padded(data):
    return data + bytes(-len(data) % ALIGNMENT)


def header(keys, records):
    """All but the data, for records of (name, shape, type, offset)."""
    parts = [struct.pack("<4sIQQ", b"GGUF", 3, len(records), len(keys))]
    for key, value in keys.items():
        kind, packed = pack_value(value)
        parts += [pack_string(key), struct.pack("<I", kind), packed]
    for name, shape, kind, offset in records:
        parts += [pack_string(name), struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, kind, offset)]
    return padded(b"".join(parts))


def write(path, keys, weights):
    records, data = [], b""
    for name, tensor in weights.items():
        records.append((name, tensor.shape, tensor.kind, len(data)))
        data += padded(struct.pack(f"<{len(tensor.values)}f", *tensor.values))
    path.write_bytes(header(keys, records) + data)
    return path


def rotation_keys(width, names, inverse_names=()):
    """PrismML's, for a model whose head is tied."""
    keys = {
        "version": 2 if inverse_names else 1,
        "tied_output": bool(inverse_names),
        "block_size": 32,
        "transform": "normalized-sylvester-walsh-hadamard",
        "axis": "input-last-dimension",
        "sign_mode": "explicit",
        "sign_widths": [width],
        "sign_values": [1, -1, -1, 1] * (width // 4),
        "weight_names": names,
    } | ({"inverse_weight_names": inverse_names} if inverse_names else {})
    return {f"prism.hadamard.{key}": value for key, value in keys.items()}
