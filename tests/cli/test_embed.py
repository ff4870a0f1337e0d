"""`embed` and `rerank`, and the files and tokenizers of their models."""

import json
import math

import pytest
import tiny_encoder
from program import TINY, bad_usage, describe, device_names, failure, output, read_npy
from tiny_encoder import CONTEXT, LIMIT, PIECES, WIDTH, WORDS

TEXTS = ["Unable to", "", "a b c d e f g h i j", "中 é!", " ", "ab"]


@pytest.fixture
def write(tmp_path):
    return lambda contents, name="model": tiny_encoder.write(tmp_path / name, contents)


@pytest.fixture
def embedder(write):
    return write(tiny_encoder.embedder(), "embedder")


@pytest.fixture
def reranker(write):
    return write(tiny_encoder.transformer(labels=1), "reranker")


def lines(texts):
    return "".join(f"{text}\n" for text in texts).encode()


def vectors(model, texts, *options):
    return [json.loads(line) for line in output("embed", model, *options, stdin=lines(texts)).splitlines()]


def tokens(model, text, spellings, *options):
    return [spellings[int(word)] for word in output("tokenize", model, "-p", text, *options).split()]


def test_wordpiece(embedder):
    want = ["[CLS]", "un", "##able", "!", "e", "##x", "中", "[UNK]", "[UNK]", "[SEP]"]
    assert tokens(embedder, f"UN\u200bable!É\x01x中a1 {'a' * 101}", WORDS) == want
    assert tokens(embedder, "[SEP]", WORDS, "--no-bos") == ["[SEP]"]


def test_unigram(write):
    model = write(tiny_encoder.embedder("xlm-roberta"))
    want = ["<s>", "▁a", "bb", "▁", "<unk>", "ab", "▁a", "b", "</s>"]
    assert tokens(model, "  abb \t xyzab \x01", list(PIECES)) == want
    assert tokens(model, "<s>", list(PIECES), "--no-special", "--no-bos") == ["▁", "<unk>"]


@pytest.mark.parametrize("model", ["shape:tiny-bert:q8_0", "shape:tiny-bert:f32", "shape:tiny-qwen3-embedding:f16"])
def test_a_text_has_the_same_bits_alone_and_in_any_batch(model):
    texts = [*TEXTS, "long " * 30, *TEXTS[:2]]
    alone = [vectors(model, [text], "--device", "cpu:portable")[0] for text in texts]
    assert len({tuple(row) for row in alone}) == len(set(texts))
    for device in filter(lambda name: name.startswith(("cpu:", "cuda")), device_names()):
        assert vectors(model, texts, "--device", device, "-t", 3) == alone
    assert vectors(model, texts[::-1], "--batch", 20, "-t", 1) == alone[::-1]


def test_each_line_has_a_row_however_the_file_was_saved(embedder, tmp_path):
    def saved(data):
        (tmp_path / "in.txt").write_bytes(data)
        assert output("embed", embedder, "-f", tmp_path / "in.txt", "--out", tmp_path / "out.npy") == ""
        return read_npy((tmp_path / "out.npy").read_bytes())

    clean = lines(TEXTS)
    rows = saved(clean)
    assert len(rows) == len(TEXTS) and all(math.hypot(*row) == pytest.approx(1) for row in rows)
    assert [pytest.approx(row, rel=1e-8) for row in rows] == vectors(embedder, TEXTS)
    endings = [clean[:-1], clean.replace(b"\n", b"\r\n"), clean.replace(b"\n", b"\r")]
    for other in *endings, b"\xef\xbb\xbf" + clean, clean.decode().encode("utf-16"):
        assert saved(other) == rows
    assert saved(b"") == [] and saved(b"\n") == [rows[1]]
    assert "UTF-8" in failure("embed", embedder, stdin=b"a\n\xff\n")
    assert "--force" in failure("embed", embedder, "a", "--out", tmp_path / "in.txt")


def test_a_long_text_is_refused_with_both_sizes_or_cut(embedder, tmp_path):
    fits, long = "a " * (LIMIT - 2), "a " * 30
    line = failure("embed", embedder, "--out", tmp_path / "out.npy", stdin=lines([fits, long]))
    assert f"text 2 has 32 tokens, but the limit is {LIMIT}" in line and "--truncate" in line
    assert not (tmp_path / "out.npy").exists()
    assert "at least" in failure("embed", embedder, stdin=b"a " * (1 << 20))
    assert vectors(embedder, [long, " " * 99999 + "a " * 99999], "--truncate") == vectors(embedder, [fits] * 2)
    assert vectors(embedder, [long], "--context", 32) != vectors(embedder, [fits])
    assert f"3 to {CONTEXT}" in failure("embed", embedder, "a", "--context", CONTEXT + 1)


def test_prompts_dimensions_and_control_tokens(embedder, write):
    plain, (prompted,) = vectors(embedder, ["a"]), vectors(embedder, ["q a"])
    assert (
        vectors(embedder, ["a"], "--prompt-name", "query") == vectors(embedder, ["a"], "--prefix", "q ") == [prompted]
    )
    assert "query, document" in failure("embed", embedder, "a", "--prompt-name", "title")
    usual = {"prompts": {"query": "q "}, "default_prompt_name": "query"}
    model = write(tiny_encoder.embedder() | {"config_sentence_transformers.json": usual})
    assert (vectors(model, ["a"]), vectors(model, ["a"], "--prefix", "")) == ([prompted], plain)

    (short,) = vectors(embedder, ["q a"], "--dimensions", 5)
    assert short == pytest.approx([x / math.hypot(*prompted[:5]) for x in prompted[:5]], rel=1e-5)
    assert f"model's {WIDTH}" in failure("embed", embedder, "a", "--dimensions", WIDTH + 1)
    bare = write(tiny_encoder.transformer(), "bare")
    assert vectors(bare, ["a"]) != vectors(bare, ["a"], "--normalize") == plain
    assert vectors(embedder, ["[ sep ]"]) == vectors(embedder, ["[SEP]"]) != vectors(embedder, ["[SEP]"], "--special")


def test_rerank_prints_the_best_first(reranker):
    rows = [line.split("\t") for line in output("rerank", reranker, "a", stdin=lines(TEXTS)).splitlines()]
    assert [TEXTS[int(number) - 1] for _, number, _ in rows] == [text for *_, text in rows]
    scores = [float(score) for score, *_ in rows]
    assert scores == sorted(scores, reverse=True) and len(scores) == len(TEXTS) and 0 < scores[-1] < scores[0] < 1
    assert output("rerank", reranker, "a", TEXTS[0]).split()[0] == next(row[0] for row in rows if row[1] == "1")
    assert output("rerank", reranker, "a", "--top", 1, stdin=lines(TEXTS)) == "\t".join(rows[0]) + "\n"
    assert "document 1 has 44 tokens with the query" in failure("rerank", reranker, "a", "b " * 40)
    assert "QUERY" in bad_usage("rerank", reranker)


@pytest.mark.parametrize("kind", ["bert", "xlm-roberta"])
def test_gguf_keeps_all_that_the_folder_says(write, tmp_path, kind):
    path = tmp_path / "model.gguf"
    for contents, command in (
        (tiny_encoder.embedder(kind), ["embed", "--prompt-name", "query", "--truncate"]),
        (tiny_encoder.transformer(kind, labels=1), ["rerank", "ab", "--truncate"]),
    ):
        folder, texts = write(contents, command[0]), lines([*TEXTS, "\x01b " * 50])
        output("quantize", folder, path, "--quant", "q8_0", "--force")
        want = output(command[0], folder, *command[1:], "--quant", "q8_0", stdin=texts)
        assert output(command[0], path, *command[1:], stdin=texts) == want


def test_a_model_says_what_it_cannot_do(embedder, reranker):
    assert "generates text" in failure("embed", TINY, "a")
    assert "cannot embed" in failure("embed", reranker, "a")
    assert "cannot rerank" in failure("rerank", embedder, "a", "b")
    assert "embeds texts" in failure("run", embedder, "a")
    assert "reranks documents" in failure("logits", reranker, "--ids", "1")
    about = describe(embedder)
    assert [about[key] for key in ("pooling", "max_tokens", "prompts")] == ["mean", str(LIMIT), "query, document"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"modules.json": tiny_encoder.modules("Transformer", "Pooling", "Dense")}, "Dense"),
        ({"modules.json": tiny_encoder.modules("Transformer", "Pooling", folder="..")}, "elsewhere"),
        ({"modules.json": "{}"}, "not a list"),
        ({"1_Pooling/config.json": {"pooling_mode_max_tokens": True}}, "pooling_mode_max_tokens"),
        ({"1_Pooling/config.json": {"pooling_mode": "weightedmean"}}, "weightedmean"),
        ({"1_Pooling/config.json": {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": True}}, "several"),
        ({"config.json": tiny_encoder.config() | {"position_embedding_type": "relative_key"}}, "relative_key"),
        ({"config.json": tiny_encoder.config() | {"is_decoder": True}}, "is_decoder"),
        ({"tokenizer.json": tiny_encoder.unigram(), "sentence_bert_config.json": {"do_lower_case": True}}, "case"),
        (tiny_encoder.transformer(labels=3) | {"modules.json": tiny_encoder.modules("Transformer")}, "3 labels"),
    ],
)
def test_what_would_change_the_vectors_is_refused(write, change, cause):
    assert cause in failure("embed", write(tiny_encoder.embedder() | change), "a")
