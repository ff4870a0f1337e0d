"""A model is untrusted input. Past each limit it is refused, by name, in little memory and time."""

import itertools
import json
import os
import re
import resource
import struct

import pytest
import tiny_folder
import tiny_gguf
from program import SANITIZED, failure, output, succeed

MIB = 1 << 20
MOST_TENSORS = 1 << 16
INDEX = "model.safetensors.index.json"
LOAD = ("logits", "--ids", "1,2", "--device", "cpu", "--threads", 1)
TOKENIZE = ("tokenize", "-p", "a" * 100)
CHAT = ("run", "-p", "a", "--device", "cpu", "--threads", 1)


def confine():
    """The processor time is many times what any of these takes, and only stops one that runs away."""
    resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
    if not SANITIZED:  # which reserves terabytes of addresses
        resource.setrlimit(resource.RLIMIT_AS, (2048 * MIB, 2048 * MIB))


def refusal(command, path):
    return failure(*command, path, preexec_fn=confine)


def sparse(path, start, size):
    path.write_bytes(start)
    os.truncate(path, size)
    return path


@pytest.fixture(scope="module")
def sound():
    return tiny_folder.files()


@pytest.fixture
def folder(sound, tmp_path):
    """Writes a sound model with some files replaced."""
    return lambda changes=None: tiny_folder.write(tmp_path, sound | (changes or {}))


# ---- GGUF ----


def gguf_start(tensors, keys):
    return struct.pack("<4sIQQ", b"GGUF", 3, tensors, keys)


def array_key(kind, count):
    return gguf_start(0, 1) + tiny_gguf.pack_string("k") + struct.pack("<IIQ", 9, kind, count)


GGUF_COUNTS = {
    "keys beyond the file": (gguf_start(0, 1 << 40), "ends inside its header"),
    "tensors beyond the file": (gguf_start(1 << 40, 0), "ends inside its header"),
    "items beyond the file": (array_key(8, 1 << 40), "ends inside its header"),
    "keys": (gguf_start(0, 10**7), "10000000 keys, and the limit is 65536"),
    "tensors": (gguf_start(MOST_TENSORS + 1, 0), "65537 tensors, and the limit is 65536"),
    "strings": (array_key(8, 10**8), "limit of 128 MiB"),
    "strings and what follows": (gguf_start(99, 1) + array_key(8, 16 * MIB - 9)[24:], "limit of 128 MiB"),
}


@pytest.mark.parametrize(("start", "words"), GGUF_COUNTS.values(), ids=GGUF_COUNTS)
def test_counts_in_a_large_gguf_file(start, words, tmp_path):
    assert words in refusal(LOAD, sparse(tmp_path / "model.gguf", start, 1024 * MIB))


def test_the_parts_of_a_gguf_model_share_the_limits(tmp_path):
    records = [("t", (1,), 0, 0)] * (MOST_TENSORS // 2 + 1)
    for number in range(2):
        path = tmp_path / f"m-0000{number + 1}-of-00002.gguf"
        path.write_bytes(tiny_gguf.header({"split.no": number, "split.count": 2}, records))
    assert "65538 tensors" in refusal(LOAD, path)


@pytest.mark.parametrize(
    ("key", "value", "words"),
    [
        ("split.count", 1025, "of 1025"),
        ("llama.block_count", 1025, "layer count is 1025"),
        ("llama.block_count", 1024, "blk.1.attn_norm.weight is missing"),
        ("llama.vocab_size", 1 << 21, "call for 2097152 x 64"),
        ("llama.feed_forward_length", 1 << 15, "call for 32768 x 64"),
    ],
)
def test_sizes_in_gguf_keys(key, value, words, variant):
    assert words in refusal(LOAD, variant(keys=tiny_gguf.metadata() | {key: value}))


# ---- Configs and shapes ----


@pytest.mark.parametrize(
    ("variant", "key", "value", "words"),
    [
        ("llama", "hidden_size", 32769, "hidden size is 32769"),
        ("llama", "intermediate_size", 32769, "intermediate size is 32769"),
        ("llama", "num_attention_heads", 4097, "all heads is 32776"),
        ("llama", "head_dim", 514, "head size is 514"),
        ("llama", "num_hidden_layers", 1025, "layer count is 1025"),
        ("llama", "vocab_size", (1 << 21) + 1, "vocabulary is 2097153"),
        ("llama", "max_position_embeddings", (1 << 24) + 1, "context length is 16777217"),
        ("gpt2", "n_positions", 1 << 24, "call for 16777216 x 32"),
        ("gpt_oss", "num_local_experts", 257, "of 257 experts"),
        ("gpt_oss", "num_experts_per_tok", 3, "chooses 3 of 2"),
        ("gpt_oss-mxfp4", "num_local_experts", 256, "is not the 256 experts"),
        ("qwen3_5_text", "linear_key_head_dim", 256, "the same as linear_key_head_dim"),
        ("qwen3_5_text", "linear_num_value_heads", 512, "attn_qkv.weight is 256 x 32"),
        ("qwen3_5_text", "linear_num_key_heads", 1 << 31, "cannot share"),
    ],
)
def test_sizes_in_a_config(variant, key, value, words, tmp_path):
    files = tiny_folder.files(variant, vocabulary=8)
    files["config.json"][key] = value
    assert words in refusal(LOAD, tiny_folder.write(tmp_path, files))


@pytest.mark.parametrize("variant", tiny_folder.VARIANTS)
@pytest.mark.long
def test_every_tensor_is_checked_against_the_config(variant, tmp_path):
    settings = tiny_folder.config(variant, vocabulary=8)
    typed = tiny_folder.tensors(settings)

    def written(tensors):
        text, size = tiny_folder.header(tensors)
        weights = struct.pack("<Q", len(text)) + text + b"\x3c" * size
        return tiny_folder.write(tmp_path, {"config.json": settings, "model.safetensors": weights})

    digest = output(*LOAD, written(typed))
    sharing = settings["num_hidden_layers"] - 1 if settings.get("num_kv_shared_layers") else None
    for name, (kind, (first, *others)) in typed.items():
        folder = written(typed | {name: (kind, (first // 2 or 2, *others))})
        if re.match(rf"model\.layers\.{sharing}\.self_attn\.[kv]_", name):  # it reads another layer's cache
            assert output(*LOAD, folder) == digest
            continue
        line = refusal(LOAD, folder)
        assert "call" in line or "is not one usable number" in line, name


# ---- JSON and safetensors ----

JSON_FILES = {
    "config.json": LOAD,
    INDEX: LOAD,
    "tokenizer.json": TOKENIZE,
    "tokenizer_config.json": TOKENIZE,
    "generation_config.json": TOKENIZE,
}


@pytest.mark.parametrize("name", JSON_FILES)
def test_a_large_json_file(name, folder):
    path = sparse(folder() / name, b"{", 1024 * MIB)
    assert f"{name} has 1073741824 bytes of JSON" in refusal(JSON_FILES[name], path.parent)


JSON_FORMS = {"values": ("{}," * (10 * MIB), "more than 1048576 values"), "depth": ("[" * MIB, "nested more than 512")}


@pytest.mark.parametrize("form", JSON_FORMS)
@pytest.mark.long
def test_json_that_takes_far_more_memory_than_text(form, folder):
    items, words = JSON_FORMS[form]
    assert words in refusal(LOAD, folder({"config.json": '{"a": [' + items + "0]}"}))


def framed(header):
    text = json.dumps(header, separators=(",", ":")).encode()
    return struct.pack("<Q", len(text)) + text


def test_a_header_longer_than_its_file(folder):
    assert "a.safetensors is cut" in refusal(LOAD, folder({"a.safetensors": struct.pack("<Q", 90 * MIB) + b"{}"}))


def test_a_tensor_larger_than_its_file(folder):
    text, _ = tiny_folder.header({"lm_head.weight": ("F32", (1 << 21, 1 << 15))})
    assert "runs past its end" in refusal(LOAD, folder({"a.safetensors": framed(json.loads(text))}))


SHARDS = {
    "bytes": ({"__metadata__": [{}] * 300_000}, "bytes of safetensors headers, and the limit is 8388608"),
    "tensors": ({f"mtp.{i}": 0 for i in range(1000)}, "66000 tensors, and the limit is 65536"),
}


@pytest.mark.parametrize("kind", SHARDS)
@pytest.mark.long
def test_shards_share_the_limits(kind, folder):
    header, words = SHARDS[kind]
    names = [str(i) for i in range(1024)]
    path = folder({"one": framed(header), INDEX: {"weight_map": {name: name for name in names}}})
    for name in names:
        (path / name).symlink_to("one")
    assert words in refusal(LOAD, path)


def test_too_many_shards(folder):
    assert "1 to 1024 files" in refusal(LOAD, folder({INDEX: {"weight_map": {i: str(i) for i in range(1025)}}}))


@pytest.mark.parametrize(
    "name", ["../b.safetensors", "{}/b.safetensors", "below/../../b.safetensors", "..", "..\0x", ""]
)
def test_a_shard_cannot_be_outside_its_folder(name, sound, tmp_path):
    files = dict(sound)
    tiny_folder.write(tmp_path, {"b.safetensors": files.pop("b.safetensors")})
    (tmp_path / "model" / "below").mkdir(parents=True)
    files[INDEX] = {"weight_map": {"a": "a.safetensors", "b": name.format(tmp_path)}}
    assert "elsewhere than in a file of this folder" in refusal(LOAD, tiny_folder.write(tmp_path / "model", files))


# ---- Tokenizers ----


def with_model(**changes):
    tokenizer = tiny_folder.tokenizer()
    return tokenizer | {"model": tokenizer["model"] | changes}


def with_token(token):
    vocab = tiny_folder.tokenizer()["model"]["vocab"]
    return with_model(vocab=vocab | {token: len(vocab)})


def with_pattern(regex):
    split = {"type": "Split", "behavior": "Isolated", "pattern": {"Regex": regex}}
    return tiny_folder.tokenizer() | {
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [split, {"type": "ByteLevel"}]}
    }


TOKENIZERS = {
    "id": (lambda: with_model(vocab={"a": 1 << 21}), "no sound vocabulary"),
    "token": (lambda: with_token("a" * 4097), "4097 bytes, and the limit is 4096"),
    "merges": (lambda: with_model(merges=[0] * (4 * MIB + 1)), "4194305 merges"),
    "pattern": (lambda: with_pattern("a" * 4097), "more than 4096 bytes"),
    "backtracking": (lambda: with_pattern(r"(a|aa)+\d"), "too much work"),
}


@pytest.mark.parametrize("kind", TOKENIZERS)
def test_tokenizers(kind, folder):
    make, words = TOKENIZERS[kind]
    assert words in refusal(TOKENIZE, folder({"tokenizer.json": json.dumps(make())}))


# ---- Templates ----


def endless(body, start=""):
    return start + "{% set r = range(99999) %}{% for a in r %}{% for b in r %}" + body + "{% endfor %}{% endfor %}"


def endless_test(expression, start=""):
    return endless("{% if " + expression + " %}{% endif %}", start)


LONG = "{% set s = 'é' * 100000 %}"
TEMPLATES = {
    "loop": (endless(""), "steps"),
    "calls": ("{% macro m(n) %}{{ m(n - 1) ~ m(n - 1) if n }}{% endmacro %}{{ m(50) }}", "memory"),
    "recursion": ("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "deeper than 256"),
    "doubling": ("{% macro m(s) %}{{ m(s + s) }}{% endmacro %}{{ m('a') }}", "memory"),
    "range": ("{{ range(10 ** 9) }}", "more than 100000 items"),
    "output": ("{{ 'a' * 1000 * 2000 }}", "prints more than"),
    "source": ("a" * (MIB + 1), "1048577 bytes of chat template"),
    "slices": (endless_test("s[99999:]", LONG), "steps"),
    "searches": (endless_test("p in s", LONG + "{% set p = 'é' * 60 + 'a' + 'é' * 60 %}"), "steps"),
    "floats": (endless_test("1.2345678901234567e-300 | string"), "steps"),
    "remainders": (endless_test("1e308 % 3e-308"), "steps"),
    "dates": (endless_test("strftime_now('%c')"), "steps"),
}


@pytest.mark.parametrize("kind", TEMPLATES)
def test_templates(kind, folder):
    template, words = TEMPLATES[kind]
    assert words in refusal(CHAT, folder({"chat_template.jinja": template}))


# ---- What a download leaves in place of a file ----

LOOKALIKES = {
    "a web page": '\ufeff\r\n<!doctype html>\n<html class=""><head><title>Sign in</title></head></html>',
    "a Git LFS pointer": f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 1234\n",
}
FILES = JSON_FILES | {"b.safetensors": LOAD, "model.safetensors": LOAD, "chat_template.jinja": CHAT}


@pytest.mark.parametrize(("name", "kind"), list(itertools.product(FILES, LOOKALIKES)))
def test_a_lookalike_in_a_folder_is_named(name, kind, folder):
    assert f"{name} is {kind}" in refusal(FILES[name], folder({name: LOOKALIKES[kind]}))


@pytest.mark.parametrize("kind", LOOKALIKES)
def test_a_lookalike_of_a_gguf_file_is_named(kind, tmp_path):
    first, second = "m-00001-of-00002.gguf", "m-00002-of-00002.gguf"
    tiny_folder.write(tmp_path, {first: tiny_gguf.header({"split.count": 2}, []), second: LOOKALIKES[kind]})
    assert f"{second} is {kind}" in refusal(LOAD, tmp_path / first)
    assert f"{second} is {kind}" in refusal(TOKENIZE, tmp_path / second)


def test_a_template_and_a_web_page_are_told_apart(folder):
    page = "<!-- sign in --><!doctype html><html>{{ messages }}</html>"
    assert "a web page" in refusal(CHAT, folder({"chat_template.jinja": page}))
    for template in ("<header>{{ messages[0].content }}</header>", "<!-- a -->{{ messages[0].content }}"):
        succeed("run", folder({"chat_template.jinja": template}), "-p", "a", "-n", 1)


def test_a_lookalike_of_a_template_stops_a_conversion(folder, tmp_path):
    path = folder({"chat_template.jinja": LOOKALIKES["a Git LFS pointer"]})
    assert "Git LFS pointer" in failure("quantize", path, tmp_path / "out.gguf", "--quant", "q8_0")
