"""Usage: seeds.py GGUF_SEED FOLDER. Writes the first inputs of each fuzz target to FOLDER/TARGET.

It needs tests/cli on the Python path. harness.h says what a bundle is.
"""

import itertools
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import tiny_encoder
import tiny_folder
import tiny_gguf

REFERENCE = Path(__file__).parents[1] / "reference"
VOCABULARY = 8
WORDS = ["<unk>", "<s>", "</s>", "a", "b", "Ġ", "ab", "Ġa"]
PIECES = ["<unk>", "<s>", "</s>", "<b>", "<0x0A>", "▁", "a", "b", "ab", "▁a"]
BLOCK_TYPES = [
    2,
    3,
    6,
    7,
    8,
    *range(10, 15),
    *range(16, 24),
    29,
    30,
    34,
    35,
    36,
    *range(39, 43),
    142,
    143,
]  # ggml's numbers


def compact(value):
    return json.dumps(value, separators=(",", ":")).encode() if isinstance(value, dict) else tiny_folder.as_bytes(value)


def entry(name, content, filler=0):
    return f"==> {name} {filler}\n".encode() + compact(content)


def bundle(files):
    return b"".join(entry(name, content) for name, content in files.items())


def tokenizer_json(spellings, merges, **steps):
    added = [{"id": i, "content": token, "special": i < 3} for i, token in enumerate(spellings) if token[0] == "<"]
    model = {"type": "BPE", "unk_token": "<unk>", "byte_fallback": True, "fuse_unk": True, "merges": merges}
    model["vocab"] = {token: i for i, token in enumerate(spellings)}
    return {"added_tokens": added[:4], "pre_tokenizer": {"type": "ByteLevel"}, **steps, "model": model}


def small_model(variant, **changes):
    settings = tiny_folder.config(variant, VOCABULARY) | changes
    return {"config.json": settings, "tokenizer.json": tokenizer_json(WORDS, ["a b"])}, tiny_folder.tensors(settings)


def block_model(kind, **more_keys):
    """A split model whose rows are wide enough for any type."""
    width, slot = 256, 2048
    sizes = {"embedding_length": width, "feed_forward_length": 2, "attention.key_length": 2}
    keys = {key: value for key, value in tiny_gguf.metadata().items() if not key.startswith("tokenizer")}
    keys |= {f"llama.{key}": value for key, value in sizes.items()} | more_keys
    inputs = ["token_embd", *(f"blk.0.{name}" for name in ("attn_q", "attn_k", "attn_v", "ffn_gate", "ffn_up"))]
    first = [(f"{name}.weight", (width, 2), kind) for name in inputs]
    second = [(f"{name}.weight", (width,), 0) for name in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm")]
    second += [(f"blk.0.{name}.weight", (2, width), 0) for name in ("attn_output", "ffn_down")]
    parts = b""
    for number, (own, records) in enumerate([(keys, first), ({}, second)]):
        placed = [(*record, i * slot) for i, record in enumerate(records)]
        header = tiny_gguf.header(own | {"split.no": number, "split.count": 2}, placed)
        parts += entry(f"m-0000{number + 1}-of-00002.gguf", header, len(records) * slot)
    return parts


ENCODERS = [("bert", 0), ("bert", 1), ("xlm-roberta", 0), ("xlm-roberta", 1)]  # with their labels


def gguf(converter):
    for kind, labels in ENCODERS:
        with tempfile.TemporaryDirectory() as folder:
            tiny_encoder.write(
                Path(folder), tiny_encoder.transformer(kind, 1) if labels else tiny_encoder.embedder(kind)
            )
            yield subprocess.check_output([converter, folder, "q4_0"])
    for variant in tiny_folder.VARIANTS:
        files, typed = small_model(variant)
        with tempfile.TemporaryDirectory() as folder:
            tiny_folder.write(Path(folder), files | {"model.safetensors": tiny_folder.safetensors(typed)})
            yield subprocess.check_output([converter, folder, "q4_0"])
    yield from map(block_model, BLOCK_TYPES)
    yield block_model(142, **tiny_gguf.rotation_keys(256, ["blk.0.attn_q.weight"], ["token_embd.weight"]))


def safetensors():
    for kind, labels in ENCODERS:
        files = tiny_encoder.transformer(kind, 1) if labels else tiny_encoder.embedder(kind)
        del files["model.safetensors"]
        if not labels:  # the harness puts that file in that folder
            files["modules.json"] = tiny_encoder.modules("Transformer", "Pooling", folder="p")
            files["pooling.json"] = files.pop("1_Pooling/config.json") | {"include_prompt": False}
        yield bundle(files) + entry("model.safetensors", *tiny_folder.header(tiny_encoder.tensors(kind, labels)))
    for variant, changes in itertools.product(tiny_folder.VARIANTS, [{}, tiny_folder.VARIANTS["bitnet"]]):
        files, typed = small_model(variant, **changes)
        yield bundle(files) + entry("model.safetensors", *tiny_folder.header(typed))
    for scheme, variant in zip(
        tiny_folder.SCHEMES, itertools.cycle(["qwen3_moe", "qwen3_5_text", "phi3", "qwen3_5_text"])
    ):
        files, typed = small_model(variant, quantization_config=tiny_folder.SCHEMES[scheme])
        # With its data, since the integers of some tensors must make sense.
        yield bundle(files | {"model.safetensors": tiny_folder.safetensors(tiny_folder.quantized(typed, scheme))})
    files, typed = small_model("llama")
    parts, index = tiny_folder.shards(typed)
    weights = b"".join(entry(name, *tiny_folder.header(part)) for name, part in parts.items())
    yield bundle(files | {"model.safetensors.index.json": index}) + weights


def config():
    yield compact(tiny_encoder.config("roberta", "ForSequenceClassification") | {"pad_token_id": 1})
    for variant in tiny_folder.VARIANTS:
        yield compact(tiny_folder.config(variant, VOCABULARY))
    for scheme in tiny_folder.SCHEMES.values():
        yield compact(tiny_folder.config("llama", VOCABULARY) | {"quantization_config": scheme})
    ropes = {"full_attention": {"rope_type": "linear", "factor": 8}, "sliding_attention": {"rope_theta": 1e4}}
    text = tiny_folder.config("gemma3_text", VOCABULARY) | {"rope_parameters": ropes, "sliding_window_pattern": 2}
    yield compact({"model_type": "gemma3", "text_config": text})


def tokenizer():
    split = {"type": "Split", "behavior": "Isolated", "pattern": {"Regex": r"(?i:'s)|\p{L}+|[^\s\p{N}]{1,3}|\s+(?!\S)"}}
    steps = [{"type": "Punctuation"}, {"type": "Digits"}, split, {"type": "ByteLevel", "use_regex": False}]
    marks = [{"type": "Prepend", "prepend": "▁"}, {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]
    start = {"single": [{"SpecialToken": {"id": "B"}}], "special_tokens": {"B": {"ids": [1]}}}
    stripping = [{"id": 1, "content": "<s>", "lstrip": True, "rstrip": True}, {"id": 9, "content": "😀"}]
    forms = [
        tokenizer_json(WORDS, ["a b", "Ġ a"], post_processor={"type": "TemplateProcessing", **start}),
        tokenizer_json(WORDS, [], pre_tokenizer={"type": "Sequence", "pretokenizers": steps}),
        tokenizer_json(WORDS, [["a", "b"]], normalizer={"type": "NFC"}, added_tokens=stripping),
        tokenizer_json(PIECES, ["a b"], normalizer={"type": "Sequence", "normalizers": marks}, pre_tokenizer=None),
        tokenizer_json(
            PIECES, ["▁ a"], pre_tokenizer={"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first"}
        ),
    ]
    template = "{{ bos_token }}{{ messages[0].content }}"
    companions = [
        {"tokenizer_config.json": {"bos_token": {"content": "<s>"}, "eos_token": "</s>", "chat_template": template}},
        {"chat_template.json": {"chat_template": [{"name": "default", "template": template}]}},
        {"chat_template.jinja": template, "special_tokens_map.json": {"bos_token": "<s>"}},
        {"config.json": {"model_type": "bitnet", "bos_token_id": 1}},
        {"generation_config.json": {"eos_token_id": [1, 2]}},
    ]
    for form, others in zip(forms, companions, strict=True):
        yield bundle({"tokenizer.json": form} | others)

    words, unigram = [*tiny_encoder.CONTROLS, "a", "##b", "##ab", "e", "!"], tiny_encoder.unigram()
    spaces = [
        {"type": "Strip", "strip_right": True},
        {"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": " "},
    ]
    later = {"normalizer": {"type": "Sequence", "normalizers": [unigram["normalizer"], *spaces]}}
    for form in tiny_encoder.wordpiece(words), unigram, unigram | later:
        yield bundle({"tokenizer.json": form}) + entry("text", "Abab É\x01b  中! a\u0301\r\n")

    wordpiece = {"model": "bert", "tokens": [*words[:4], "▁a", "b"], "token_type": [3] * 4 + [1] * 2}
    scored = {"model": "t5", "tokens": PIECES, "token_type": [2, 3, 3, 4] + [1] * 6, "scores": [-1.0] * 10}
    encoders = (
        wordpiece | {"steps": "clean split_spaces"},
        scored | {"precompiled_charsmap": [*tiny_encoder.charsmap()]},
    )
    byte_level = {"model": "gpt2", "tokens": WORDS + tiny_gguf.byte_spellings(), "merges": ["a b", "Ġ a"]}
    pieces = {"model": "llama", "tokens": PIECES, "token_type": [2, 3, 3, 4, 6] + [1] * 5, "scores": [-1.0] * 10}
    sentencepieces = pieces | {"add_space_prefix": True}, pieces | {"model": "gemma4", "merges": ["a b", "▁ a"]}
    for form in byte_level | {"pre": "qwen2"}, byte_level | {"pre": "llama-bpe"}, *sentencepieces, *encoders:
        keys = {
            f"tokenizer.ggml.{key}": value for key, value in (form | {"bos_token_id": 1, "eot_token_id": 2}).items()
        }
        yield entry("model.gguf", tiny_gguf.header(keys | {"tokenizer.chat_template": template}, []))


def template():
    yield from (REFERENCE / "jinja_cases.txt").read_bytes().splitlines()
    yield from (path.read_bytes() for path in sorted(REFERENCE.glob("templates/*.jinja")))
    yield tiny_gguf.TOOL_TEMPLATE.encode()


def request():
    sampling = {"temperature": 0.5, "top_p": 0.9, "top_k": 4, "min_p": 0, "seed": 7, "logit_bias": {"3": -1.5}}
    stream = {"stream": True, "stream_options": {"include_usage": True}, "stop": ["a", "é"], "presence_penalty": 1}
    call = {"function": {"name": "f", "arguments": '{"a": [1.5, null]}'}}
    messages = [
        {"role": "developer", "content": [{"type": "text", "text": "Be brief."}]},
        {"role": "assistant", "content": None, "reasoning": "So.", "tool_calls": [call, call | {"id": "b"}]},
        {"role": "tool", "content": [2**70], "tool_call_id": "b"},
        {"role": "tool", "content": "1", "name": "f"},
        {"role": "assistant", "content": "<think>It"},
    ]
    tools = {"tools": [{"type": "function", "function": {"name": "f", "strict": False}}], "tool_choice": "auto"}
    thinking = {"reasoning_effort": "low", "chat_template_kwargs": {"enable_thinking": True}}
    schema = {"type": "object", "properties": {"a": {"type": "string"}}, "required": ["a"]}
    strict = {"name": "f", "parameters": schema, "strict": True}
    text, form = {"type": "text", "text": "a"}, {"format": {"type": "json_schema", "schema": schema}}
    items = [
        {"type": "reasoning", "summary": [text]},
        {"role": "assistant", "content": [text]},
        {"type": "function_call", "call_id": "1", **call["function"]},
        {"type": "function_call_output", "call_id": "1", "output": "a"},
    ]
    use = {"type": "tool_use", "id": "1", "name": "f", "input": {}}
    turns = [
        {"role": "assistant", "content": [{"type": "thinking", "thinking": "a"}, use]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": [text]}, text]},
    ]
    bodies = [
        {"prompt": "Hi", "model": "m", "best_of": 1, "suffix": "", **sampling},
        {"prompt": [[1, 2], "a"], "n": 2, "max_tokens": 3, "logprobs": 2, "echo": True, **stream},
        {"messages": messages, "parallel_tool_calls": False, "response_format": {"type": "text"}, **tools},
        {"messages": messages[:1], "logprobs": True, "top_logprobs": 2, "max_completion_tokens": 1, **thinking},
        {"prompt": "a", "structured_outputs": {"regex": "[ab]+"}},
        {"messages": messages[:1], "guided_choice": ["a", "b"], "tools": [{"type": "function", "function": strict}]},
        {
            "messages": messages[:1],
            "tool_choice": {"type": "function", "function": {"name": "f"}},
            "tools": tools["tools"],
        },
        {"input": items, "instructions": "a", "tools": [{"type": "function", **strict}], "text": form, "stream": True},
        {"input": "a", "reasoning": {"effort": "none"}, "max_output_tokens": 1, "metadata": {"a": "b"}},
        {"messages": turns, "system": [text], "output_config": form, "thinking": {"type": "adaptive"}, "stream": True},
        {"messages": turns, "tools": [{"name": "f", "input_schema": schema}], "tool_choice": {"type": "any"}},
        {"content": "é", "with_pieces": True, "return_token_strs": True, "add_special": True},
        {"tokens": [1, 200]},
        {"input": ["a", ""], "dimensions": 3, "encoding_format": "base64", "truncate_prompt_tokens": 4},
        {"input": [[256, 1, 257]], "truncate": True, "normalize": True},
        {"query": "a", "documents": ["b", {"text": "é"}], "top_n": 1, "return_documents": True},
    ]
    yield from map(compact, bodies)


def grammar():
    name = {"type": "string", "pattern": "^(?!x)[a-z\\d]{1,9}(-\\w+)*$", "minLength": 2, "maxLength": 20}
    number = {"type": ["integer", "null"], "minimum": -1.5, "exclusiveMaximum": 300, "multipleOf": 3}
    pair = {"prefixItems": [{"enum": ["é", 2.0, [None], {"a": True}]}], "items": {"$ref": "#"}, "minItems": 1}
    keys = {"patternProperties": {"^[ab]$": number}, "propertyNames": {"maxLength": 1}, "minProperties": 1}
    either = [{"required": ["a"]}, {"not": {"properties": {"b": {"const": 1}}}}]
    schemas = [
        {"type": "object", "properties": {"a": name, "b": number}, "required": ["a"], "additionalProperties": pair},
        {"$id": "urn:a", "$defs": {"d": {"$anchor": "n", **keys}}, "$ref": "#n", "dependentRequired": {"a": ["b"]}},
        {"type": "object", "oneOf": either, "if": {"maxProperties": 1}, "then": keys, "else": {"$ref": "#/then"}},
        {"$schema": "/draft-07/", "anyOf": [{"type": "string", "format": "ipv4"}, {"allOf": [number, pair]}]},
    ]
    yield from (json.dumps(schema).encode() for schema in schemas)
    yield rb"2(\u00e9|[^\s\x41-Z]+?|(?<n>.){2,})\.$"
    yield b'3["yes", "no", ""]'
    call = [{"token": "<|im_start|>"}, {"any_of": [{"regex": "a*"}, {"json_schema": keys, "at": "/propertyNames"}]}]
    yield b"4" + json.dumps([{"text_without": ["<a>"]}, {"repeat": call, "min": 1, "max": 3}, "."]).encode()


def any_json():
    yield rb'[0, -0.0, 1e-400, 2.5E+3, -9223372036854775808, true, {"a": {}, "a": "\ud83d\ude00\u0000\/\b"}]'
    yield from request()


def main(converter, folder):
    others = {make.__name__: make() for make in (safetensors, config, tokenizer, template, request, grammar)}
    for target, seeds in {"gguf": gguf(converter), "json": any_json(), **others}.items():
        tiny_folder.write(Path(folder, target), {f"{number:03}": seed for number, seed in enumerate(seeds)})


if __name__ == "__main__":
    main(*sys.argv[1:])
