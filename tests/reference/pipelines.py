"""Tokenizers for the `tokenizers` package, with the steps of published ones, and text to try them on."""

import json
import random
from collections.abc import Callable
from functools import partial
from pathlib import Path

from gguf import GGUFReader, TokenType
from tokenizers import AddedToken, Regex, Tokenizer, normalizers
from tokenizers import pre_tokenizers as pre
from tokenizers.models import BPE
from tokenizers.processors import TemplateProcessing
from tokenizers.trainers import BpeTrainer

MARK = "\u2581"
END = "<|endoftext|>"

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
    "as\u0323\u0307\u0338\u0344\u212b\u0958\u1100\u1161\u11a7\u11a8가\u304b\u3099",
    "приветМИРαβγΩ",
    "你好世界こんにちはカタカナ한국어",
    "مرحباשלוםनमस्तेสวัสดี",
    "²½Ⅷ٣७５",
    "«»—…¿、。€©→" + MARK,
    "😀🦙👩🏽\u200d\ufe0f𝒜𠀀",
    ["'s", "'T", "'re", "'VE", "'m", "'ll", "'d", "'ſ", " the", " token", "izer", " Hello"],
]
MARKERS = [
    "<|im_start|>",
    "<|im_end|>",
    "<|im_",
    "<repo_name>",
    "<|",
    "|>",
    "<s>",
    "<think>",
    "<end_of_turn>",
    "<0x41>",
]


def mixed_strings(seed, count, alphabets=(*ALPHABETS, MARKERS)):
    rng = random.Random(seed)

    def run():
        return "".join(rng.choices(rng.choice(alphabets), k=rng.randint(1, 5)))

    return ["".join(run() for _ in range(rng.randint(0, 12))) for _ in range(count)]


def train(tokenizer, **options):
    trainer = BpeTrainer(vocab_size=2_000, show_progress=False, **options)
    strings = mixed_strings(seed=0, count=1_000, alphabets=ALPHABETS)
    tokenizer.train_from_iterator([string.replace("\0", "") for string in strings], trainer)
    return tokenizer


def start_with(tokenizer, bos):
    tokenizer.post_processor = TemplateProcessing(f"{bos} $A", special_tokens=[(bos, tokenizer.token_to_id(bos))])
    return tokenizer


def plain(*spellings):
    return [AddedToken(spelling, normalized=False) for spelling in spellings]


# ---- Byte-level BPE ----

CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
LEAD = r"[^\r\n\p{L}\p{N}]?"
SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
LLAMA3 = "|".join([CONTRACTION, LEAD + r"\p{L}+", r"\p{N}{1,3}", r" ?[^\s\p{L}\p{N}]+[\r\n]*", SPACES])
BYTE_LEVEL = pre.ByteLevel(add_prefix_space=False)
SPELL_ONLY = pre.ByteLevel(add_prefix_space=False, use_regex=False)


def split_by(*alternatives):
    return [pre.Split(Regex("|".join([*alternatives, SPACES])), "isolated"), SPELL_ONLY]


# By their names in GGUF.
STEPS = {
    "llama-bpe": [pre.Split(Regex(LLAMA3), "isolated"), SPELL_ONLY],
    "qwen2": split_by(CONTRACTION, LEAD + r"\p{L}+", r"\p{N}", r" ?[^\s\p{L}\p{N}]+[\r\n]*"),
    "qwen35": split_by(CONTRACTION, LEAD + r"[\p{L}\p{M}]+", r"\p{N}", r" ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*"),
    "gpt-4o": split_by(
        f"{LEAD}{UPPER}*{LOWER}+{CONTRACTION}?",
        f"{LEAD}{UPPER}+{LOWER}*{CONTRACTION}?",
        r"\p{N}{1,3}",
        r" ?[^\s\p{L}\p{N}]+[\r\n/]*",
    ),
    "tekken": split_by(f"{LEAD}{UPPER}*{LOWER}+", f"{LEAD}{UPPER}+{LOWER}*", r"\p{N}", r" ?[^\s\p{L}\p{N}]+[\r\n/]*"),
    "falcon": [pre.Punctuation("contiguous"), BYTE_LEVEL, pre.Digits(), pre.Split(Regex("[0-9]" * 3), "isolated")],
    "falcon3": [pre.Punctuation("contiguous"), BYTE_LEVEL, pre.Digits(individual_digits=True)],
}


def byte_level(name):
    tokenizer = Tokenizer(BPE(ignore_merges=name in ("llama-bpe", "gpt-4o", "tekken")))
    tokenizer.pre_tokenizer = pre.Sequence(STEPS[name])
    if name.startswith("qwen"):
        tokenizer.normalizer = normalizers.NFC()
    train(tokenizer, initial_alphabet=pre.ByteLevel.alphabet())
    tokenizer.add_special_tokens([END, "<|im_start|>", "<|im_end|>"])
    tokenizer.add_tokens(plain("<think>"))
    return start_with(tokenizer, "<|im_start|>") if name in ("llama-bpe", "tekken") else tokenizer


# ---- SentencePiece ----

REPLACE_SPACES = normalizers.Replace(" ", MARK)


def sentencepiece(tokens, merges, specials):
    vocabulary = {token: index for index, token in enumerate(dict.fromkeys(tokens))}
    tokenizer = Tokenizer(BPE(vocabulary, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    tokenizer.add_special_tokens(specials)
    return tokenizer


def trained_sentencepiece(specials, runs=()):
    """Rare characters are left to byte tokens, but NUL has a token. Runs merge first, from the longest."""
    trained = Tokenizer(BPE())
    trained.pre_tokenizer = pre.Metaspace()
    model = json.loads(train(trained, limit_alphabet=150, initial_alphabet=["\0", "\n"]).to_str())["model"]
    merges = [(run[:at], run[at:]) for run in reversed(runs) for at in reversed(range(1, len(run)))]
    merges += [tuple(pair) for pair in model["merges"] if "".join(pair) not in runs]
    byte_tokens = [f"<0x{byte:02X}>" for byte in range(256)]
    return sentencepiece([*specials, *byte_tokens, *runs, *model["vocab"]], merges, specials)


def as_llama2(tokenizer):
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend(MARK), REPLACE_SPACES])
    return start_with(tokenizer, "<s>")


def llama2():
    return as_llama2(trained_sentencepiece(["<unk>", "<s>", "</s>"]))


def metaspace(scheme, split):
    tokenizer = start_with(trained_sentencepiece(["<unk>", "<s>", "</s>"]), "<s>")
    tokenizer.pre_tokenizer = pre.Metaspace(prepend_scheme=scheme, split=split)
    return tokenizer


def gemma3():
    runs = [unit * length for unit in ("\n", MARK) for length in range(2, 32)]
    tokenizer = trained_sentencepiece(["<pad>", "<eos>", "<bos>", "<unk>", "<start_of_turn>", "<end_of_turn>"], runs)
    tokenizer.add_tokens(plain("\n", *runs, "<s>", "</s>"))
    tokenizer.normalizer = REPLACE_SPACES
    tokenizer.pre_tokenizer = pre.Split(" ", "merged_with_previous")
    return start_with(tokenizer, "<bos>")


STAND_INS: dict[str, Callable[[], Tokenizer]] = {
    **{name: partial(byte_level, name) for name in STEPS},
    "llama2": llama2,
    "gemma3": gemma3,
    "metaspace-first": partial(metaspace, "first", split=False),
    "metaspace-always": partial(metaspace, "always", split=True),
    "metaspace-never": partial(metaspace, "never", split=False),
}


# ---- Real vocabularies, from GGUF ----


def gguf_lists(path: Path, *keys):
    fields = GGUFReader(path).fields
    return [fields[f"tokenizer.ggml.{key}"].contents() for key in keys]


def falcon_from(path: Path):
    tokens, types, merges = gguf_lists(path, "tokens", "token_type", "merges")
    vocabulary = {token: index for index, token in enumerate(tokens)}
    tokenizer = Tokenizer(BPE(vocabulary, [tuple(merge.split(" ")) for merge in merges]))
    tokenizer.pre_tokenizer = pre.Sequence(STEPS["falcon"])
    tokenizer.add_special_tokens([token for token, kind in zip(tokens, types, strict=True) if kind != TokenType.NORMAL])
    return tokenizer


def llama2_from(path: Path):
    """Each way to spell a token with two others is a merge. Where scores tie, the longer left part goes first."""
    tokens, scores = gguf_lists(path, "tokens", "scores")
    score = dict(zip(tokens, scores, strict=True))
    pairs = [(token[:at], token[at:]) for token in tokens for at in range(1, len(token))]
    merges = [(left, right) for left, right in pairs if left in score and right in score]
    merges.sort(key=lambda pair: (-score["".join(pair)], -len(pair[0])))
    return as_llama2(sentencepiece(tokens, merges, tokens[:3]))
