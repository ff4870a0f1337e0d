"""Writes tiny embedders and rerankers as sentence-transformers saves them, with seeded random weights."""

import base64
import json
import string
import struct

import tiny_folder
from tiny_folder import FFN, HEADS, WIDTH, weights, within

CONTEXT, LIMIT = 40, 24
CONTROLS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]"]
WORDS = [*CONTROLS, *string.ascii_lowercase, *(f"##{c}" for c in string.ascii_lowercase), "un", "##able", "中", "!"]
PIECES = {"<s>": 0, "<pad>": 0, "</s>": 0, "<unk>": 0, "▁": -2, "a": -3, "b": -3, "ab": -4, "▁a": -2.5, "bb": -3.5}


def added(spellings):
    return [{"id": i, "content": token, "special": True} for i, token in enumerate(spellings[:4])]


def wordpiece(words=WORDS):
    vocab = {token: i for i, token in enumerate(words)}
    return {
        "added_tokens": added(words),
        "normalizer": {"type": "BertNormalizer", "clean_text": True, "handle_chinese_chars": True, "lowercase": True},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 2], "sep": ["[SEP]", 3]},
        "model": {"type": "WordPiece", "unk_token": "[UNK]", "continuing_subword_prefix": "##", "vocab": vocab},
    }


def charsmap():
    """Replaces the character U+0001 by "ab": the root, its child for that byte, and the child's leaf."""
    units = struct.pack("<3I", 0, 3 << 10 | 1 << 8 | 1, 1 << 31)
    return struct.pack("<I", len(units)) + units + b"ab\0"


def unigram():
    def item(name):
        return {"Sequence" if name in "AB" else "SpecialToken": {"id": name, "type_id": 0}}

    template = {
        "single": list(map(item, ["<s>", "A", "</s>"])),
        "pair": list(map(item, ["<s>", "A", "</s>", "</s>", "B", "</s>"])),
        "special_tokens": {"<s>": {"ids": [0]}, "</s>": {"ids": [2]}},
    }
    steps = [{"type": "WhitespaceSplit"}, {"type": "Metaspace", "replacement": "▁"}]
    return {
        "added_tokens": added(list(PIECES)),
        "normalizer": {"type": "Precompiled", "precompiled_charsmap": base64.b64encode(charsmap()).decode()},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps},
        "post_processor": {"type": "TemplateProcessing", **template},
        "model": {"type": "Unigram", "unk_id": 3, "vocab": list(PIECES.items())},
    }


def config(kind="bert", head="Model"):
    return {
        "model_type": kind,
        "architectures": [f"Bert{head}"],
        "vocab_size": len(WORDS),
        "num_hidden_layers": 1,
        "hidden_size": WIDTH,
        "intermediate_size": FFN,
        "num_attention_heads": HEADS,
        "max_position_embeddings": CONTEXT,
    }


def tensors(kind="bert", labels=0):
    square = dict.fromkeys(["self.query", "self.key", "self.value", "output.dense"], (WIDTH, WIDTH))
    layer = within("attention.", square | {"output.LayerNorm": (WIDTH,)})
    layer |= {"intermediate.dense": (FFN, WIDTH), "output.dense": (WIDTH, FFN), "output.LayerNorm": (WIDTH,)}
    biased = within("encoder.layer.0.", layer) | {"embeddings.LayerNorm": (WIDTH,), "pooler.dense": (WIDTH, WIDTH)}
    if labels and kind == "bert":
        biased |= {"classifier": (labels, WIDTH)}
    elif labels:
        biased |= {"classifier.dense": (WIDTH, WIDTH), "classifier.out_proj": (labels, WIDTH)}
    rows = {"word": len(WORDS), "position": CONTEXT, "token_type": 2 if kind == "bert" else 1}
    tables = {f"embeddings.{name}_embeddings": (count, WIDTH) for name, count in rows.items()}
    return {name: ("F32", shape) for name, shape in (weights(tables) | weights(biased, biased=True)).items()}


def modules(*kinds, folder="1_Pooling"):
    listed = [{"path": folder * (kind == "Pooling"), "type": f"sentence_transformers.models.{kind}"} for kind in kinds]
    return json.dumps(listed)


def transformer(kind="bert", labels=0):
    """As {name: JSON, text or bytes}. With a label, it is a reranker."""
    return {
        "config.json": config(kind, "ForSequenceClassification" if labels else "Model"),
        "tokenizer.json": wordpiece() if kind == "bert" else unigram(),
        "model.safetensors": tiny_folder.safetensors(tensors(kind, labels)),
    }


def embedder(kind="bert"):
    return transformer(kind) | {
        "modules.json": modules("Transformer", "Pooling", "Normalize"),
        "1_Pooling/config.json": {"word_embedding_dimension": WIDTH, "pooling_mode_mean_tokens": True},
        "sentence_bert_config.json": {"max_seq_length": LIMIT},
        "config_sentence_transformers.json": {"prompts": {"query": "q ", "document": ""}},
    }


def write(folder, contents):
    (folder / "1_Pooling").mkdir(parents=True, exist_ok=True)
    return tiny_folder.write(folder, contents)
