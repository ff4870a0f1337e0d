"""Compares `lockstep tokenize` with the `tokenizers` package."""

import json
import os
import subprocess
from pathlib import Path

import pipelines
import pytest
from gguf import GGUFWriter, TokenType
from huggingface_hub import try_to_load_from_cache
from pipelines import END, STAND_INS, STEPS, mixed_strings
from tokenizers import AddedToken, Regex, Tokenizer
from tokenizers import pre_tokenizers as pre
from transformers import AutoTokenizer

LOCKSTEP = os.environ.get("LOCKSTEP", "build/lockstep")
REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
MODEL = f"hf:{REPOSITORY}"
DATA = os.environ.get("LOCKSTEP_TEST_DATA")  # its vocab/ holds the ggml-vocab-* files of llama.cpp's models/


def mixed_text(reference, seed, strings):
    """Many strings, with a control token between them that makes each one a text of its own."""
    controls = (token.content for token in reference.get_added_tokens_decoder().values() if token.special)
    return next(controls).join(mixed_strings(seed, strings))


@pytest.fixture
def reference():
    return Tokenizer.from_pretrained(REPOSITORY)


@pytest.fixture
def tokenize(tmp_path):
    def call(model, text, *flags):
        file = tmp_path / "text.txt"
        file.write_bytes(text.encode())
        command = [LOCKSTEP, "tokenize", str(model), "-f", str(file), *flags]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    return call


def save(reference, folder: Path):
    reference.save(str(folder / "tokenizer.json"))
    return folder


def assert_same(result, reference, want):
    assert result.returncode == 0, result.stderr
    got = [int(token) for token in result.stdout.split()]
    for at, (a, b) in enumerate(zip(got, want, strict=False)):
        assert a == b, f"token {at} differs in {reference.decode(want[max(at - 5, 0) : at + 5], False)!r}"
    assert len(got) == len(want)


@pytest.fixture
def compare(tokenize):
    def call(reference, *models, strings=10_000, without=""):
        text = mixed_text(reference, seed=1, strings=strings).translate(dict.fromkeys(map(ord, without)))
        want = reference.encode(text).ids
        for model in models:
            assert_same(tokenize(model, text), reference, want)

    return call


def save_as_gguf(reference, name, path: Path):
    """Writes a byte-level tokenizer with only the name of its steps."""
    added = reference.get_added_tokens_decoder()
    types = {index: TokenType.CONTROL if token.special else TokenType.USER_DEFINED for index, token in added.items()}
    ids = range(reference.get_vocab_size())
    writer = GGUFWriter(path, "llama")
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(name)
    writer.add_token_list([reference.id_to_token(index) for index in ids])
    writer.add_token_types([types.get(index, TokenType.NORMAL) for index in ids])
    writer.add_token_merges([" ".join(pair) for pair in json.loads(reference.to_str())["model"]["merges"]])
    writer.add_bos_token_id(reference.token_to_id("<|im_start|>"))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return path


@pytest.mark.parametrize("repository", [REPOSITORY, "openai-community/gpt2"])
def test_published_tokenizers(compare, repository):
    compare(Tokenizer.from_pretrained(repository), f"hf:{repository}")


@pytest.mark.parametrize("repository", ["Qwen/Qwen3-0.6B", "tiiuae/Falcon-E-1B-Instruct"])
def test_tokenizers_in_the_cache(compare, repository):
    file = try_to_load_from_cache(repository, "tokenizer.json")
    if not isinstance(file, str):
        pytest.skip(f"{repository} has not been downloaded")
    compare(Tokenizer.from_file(file), Path(file).parent)


@pytest.mark.parametrize(("name", "convert"), [("llama-spm", pipelines.llama2_from), ("falcon", pipelines.falcon_from)])
def test_real_vocabularies_in_both_forms(compare, tmp_path, name, convert):
    if not DATA:
        pytest.skip("LOCKSTEP_TEST_DATA is not set")
    gguf = Path(DATA, "vocab", f"ggml-vocab-{name}.gguf")
    reference = convert(gguf)
    dropped = [chr(byte) for byte in range(128) if not reference.encode(chr(byte)).ids]  # Falcon lacks a few
    compare(reference, gguf, save(reference, tmp_path), without=dropped)


@pytest.mark.parametrize("name", STAND_INS)
def test_stand_ins(compare, tmp_path, name):
    reference = STAND_INS[name]()
    ggufs = [save_as_gguf(reference, name, tmp_path / "vocabulary.gguf")] if name in STEPS else []
    compare(reference, save(reference, tmp_path), *ggufs, strings=3_000)


def test_control_tokens_can_stay_text(reference, tokenize):
    text = mixed_text(reference, seed=2, strings=1_000)
    reference.encode_special_tokens = True
    assert_same(tokenize(MODEL, text, "--no-special"), reference, reference.encode(text).ids)


@pytest.mark.parametrize("unit", ["\n", " ", "a", "7", "!", " \n", "é"], ids=ascii)
def test_long_runs(reference, tokenize, unit):
    text = unit * 100_000 + "x"
    assert_same(tokenize(MODEL, text), reference, reference.encode(text).ids)


def test_a_byte_without_a_token_is_refused(reference, tokenize):
    assert reference.encode("a\x04").ids == reference.encode("a").ids, "the package drops it silently"
    result = tokenize(MODEL, "a\x04")
    assert (result.returncode, result.stdout) == (1, "")
    assert "0x04" in result.stderr


@pytest.mark.parametrize("fuse", [False, True])
def test_a_declared_unknown_token_stands_in(reference, tokenize, tmp_path, fuse):
    reference.model.unk_token = END
    reference.model.fuse_unk = fuse
    text = "a\x04\x06!\x04 b"
    assert_same(tokenize(save(reference, tmp_path), text), reference, reference.encode(text).ids)


def test_isolating_steps_and_added_tokens(reference, compare, tmp_path):
    reference.pre_tokenizer = pre.Sequence(
        [pre.Punctuation(), pre.Digits(individual_digits=True), pipelines.SPELL_ONLY]
    )
    reference.add_tokens(["\t\t", "\t\t\t", "こん"])
    compare(reference, save(reference, tmp_path), strings=2_000)


def test_added_tokens_that_strip(compare, tmp_path):
    reference = pipelines.llama2()
    sides = {"<think>": (True, False), "<|im_end|>": (False, True), "<repo_name>": (True, True)}
    reference.add_special_tokens([AddedToken(text, lstrip=left, rstrip=right) for text, (left, right) in sides.items()])
    compare(reference, save(reference, tmp_path), strings=2_000)


@pytest.mark.parametrize("name", ["llama2", "gemma3", "metaspace-first", "metaspace-always", "qwen2"])
def test_added_tokens_that_are_normalized_or_whole_words(compare, tmp_path, name):
    reference = STAND_INS[name]()
    reference.add_tokens(["<repo_name>", "<|im_", " the", "e\u0301", "\u212b", AddedToken("'re", rstrip=True)])
    reference.add_tokens([AddedToken("izer", single_word=True), AddedToken("|>", single_word=True, normalized=False)])
    reference.add_tokens([AddedToken("<0x41>.", special=True, normalized=True)])
    compare(reference, save(reference, tmp_path), strings=2_000)


@pytest.mark.parametrize(
    ("pattern", "behavior"), [(pipelines.LLAMA3, "removed"), (r"\p{N}{1,3}|" + pipelines.LLAMA3, "isolated")]
)
def test_other_splits(compare, tmp_path, pattern, behavior):
    reference = STAND_INS["llama-bpe"]()
    reference.pre_tokenizer = pre.Sequence([pre.Split(Regex(pattern), behavior, invert=True), pipelines.SPELL_ONLY])
    compare(reference, save(reference, tmp_path), strings=2_000)


FOLDERS = {
    "listed": {
        "tokenizer_config.json": {
            "added_tokens_decoder": {
                "9001": {"content": "<repo_name>", "lstrip": True},
                "9000": {"content": "izer"},
                "7": {"content": "<think>", "rstrip": True},
            },
        },
        "added_tokens.json": {"<|im_": 9002},
    },
    "roles": {
        "tokenizer_config.json": {
            "pad_token": "!",
            "image_token": "<repo_name>",
            "mask_token": "<s>",
            "additional_special_tokens": ["<end_of_turn>", "<think>"],
        }
    },
    "older": {
        "tokenizer_config.json": {"pad_token": "<repo_name>"},
        "special_tokens_map.json": {"pad_token": {"content": "<s>", "lstrip": True}, "eos_token": "<end_of_turn>"},
        "added_tokens.json": {"<|im_": 9001, "izer": 9000, "<end_of_turn>": 9002},
    },
}


@pytest.mark.parametrize("name", FOLDERS)
def test_tokens_that_other_files_add(compare, tmp_path, name):
    save(STAND_INS["qwen2"](), tmp_path)
    for file, content in FOLDERS[name].items():
        more = {"tokenizer_class": "PreTrainedTokenizerFast"} if file == "tokenizer_config.json" else {}
        (tmp_path / file).write_text(json.dumps(content | more))
    compare(AutoTokenizer.from_pretrained(tmp_path).backend_tokenizer, tmp_path, strings=2_000)


@pytest.mark.parametrize(
    "settings",
    [
        {"add_prefix_space": False},
        {"added_tokens_decoder": {"1": {"content": "<s>", "special": True, "normalized": True}}},
        {"added_tokens_decoder": {"1": {"content": "<s>", "special": True, "normalized": True}}, "legacy": True},
    ],
    ids=["no-prefix", "normalized", "legacy"],
)
def test_the_llama_class_may_replace_the_steps(compare, tmp_path, settings):
    save(pipelines.llama2(), tmp_path)
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings | {"tokenizer_class": "LlamaTokenizer"}))
    compare(AutoTokenizer.from_pretrained(tmp_path).backend_tokenizer, tmp_path, strings=1_000)


def test_bos_can_be_left_out(tokenize, tmp_path):
    reference = pipelines.llama2()
    assert_same(tokenize(save(reference, tmp_path), "Hello", "--no-bos"), reference, reference.encode("Hello").ids[1:])
