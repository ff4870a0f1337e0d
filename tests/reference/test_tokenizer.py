"""Compares `lockstep tokenize` with the `tokenizers` package."""

import os
import random
import subprocess
from pathlib import Path

import pytest
from tokenizers import Regex, Tokenizer
from tokenizers import pre_tokenizers as pre
from tokenizers.processors import TemplateProcessing

LOCKSTEP = os.environ.get("LOCKSTEP", "build/lockstep")
REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
MODEL = f"hf:{REPOSITORY}"
SEPARATOR = "<|endoftext|>"

# Runs are drawn from one alphabet at a time, so that words, numbers and stretches of white space all occur.
ALPHABETS = [
    "etaoinshrdluETAOIN",
    "0123456789",
    "!\"#$%&'()*+,-./:;<=>?@[\\]^_`{|}~",
    " ",
    " \t\r\n",
    "\v\f\x1c\x85\xa0\u1680\u180e\u2003\u2028\u2029\u200b\u202f\u3000\ufeff",
    "\x00\x01\x1b\x7f\xad",
    "éèüñßøłſİǅe\u0301\u0308",
    "приветМИРαβγΩ",
    "你好世界こんにちはカタカナ한국어",
    "مرحباשלוםनमस्तेสวัสดี",
    "²½Ⅷ٣७５",
    "«»—…¿、。€©→",
    "😀🦙👩🏽\u200d\ufe0f𝒜𠀀",
    ["'s", "'T", "'re", "'VE", "'m", "'ll", "'d", "'ſ", " the", " token", "izer", " Hello"],
    ["<|im_start|>", "<|im_end|>", "<|im_", "<repo_name>", "<|", "|>"],
]

LLAMA3_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|"
    r"\s*[\r\n]+|\s+(?!\S)|\s+"
)
BYTE_LEVEL = pre.ByteLevel(add_prefix_space=False)
SPELL_ONLY = pre.ByteLevel(add_prefix_space=False, use_regex=False)
PRE_TOKENIZERS = {
    "gpt-2": [BYTE_LEVEL],
    "llama-3": [pre.Split(Regex(LLAMA3_PATTERN), "isolated"), SPELL_ONLY],
    "falcon": [pre.Punctuation("contiguous"), BYTE_LEVEL, pre.Digits(), pre.Split(Regex("[0-9]{3}"), "isolated")],
    "isolating": [pre.Punctuation(), pre.Digits(individual_digits=True), SPELL_ONLY],
}


def mixed_text(seed, strings):
    """Many strings, with a control token between them that makes each one a text of its own."""
    rng = random.Random(seed)

    def run():
        return "".join(rng.choices(rng.choice(ALPHABETS), k=rng.randint(1, 5)))

    return SEPARATOR.join("".join(run() for _ in range(rng.randint(0, 12))) for _ in range(strings))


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


def test_mixed_scripts(reference, tokenize):
    text = mixed_text(seed=1, strings=10_000)
    assert_same(tokenize(MODEL, text), reference, reference.encode(text).ids)


def test_control_tokens_can_stay_text(reference, tokenize):
    text = mixed_text(seed=2, strings=1_000)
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
    reference.model.unk_token = SEPARATOR
    reference.model.fuse_unk = fuse
    text = "a\x04\x06!\x04 b"
    assert_same(tokenize(save(reference, tmp_path), text), reference, reference.encode(text).ids)


@pytest.mark.parametrize("name", PRE_TOKENIZERS)
def test_other_pre_tokenizers(reference, tokenize, tmp_path, name):
    reference.pre_tokenizer = pre.Sequence(PRE_TOKENIZERS[name])
    reference.model.ignore_merges = name == "llama-3"
    reference.add_tokens(["\t\t", "\t\t\t", "こん"])
    text = mixed_text(seed=3, strings=2_000)
    assert_same(tokenize(save(reference, tmp_path), text), reference, reference.encode(text).ids)


def test_bos_comes_from_the_post_processor(reference, tokenize, tmp_path):
    reference.post_processor = TemplateProcessing(single="<|im_start|> $A", special_tokens=[("<|im_start|>", 1)])
    folder = save(reference, tmp_path)
    assert_same(tokenize(folder, "Hello"), reference, reference.encode("Hello").ids)
    assert_same(tokenize(folder, "Hello", "--no-bos"), reference, reference.encode("Hello").ids[1:])
