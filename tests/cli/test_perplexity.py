import json
import math
import statistics

import pytest
import tiny_gguf
from program import device_names, failure, read_npy, succeed
from tiny_gguf import BOS

TEXT = b"It was a bright day, and <|im_end|> is only text here. " * 5


def measure(model, *options, text=TEXT):
    done = succeed("perplexity", model, "-f", "-", "--json", *options, stdin=text)
    return json.loads(done.stdout), done.stderr


def second_half(model, chunk, folder, *options):
    """The log-probabilities at each position that is scored."""
    succeed("logits", model, "--ids", ",".join(map(str, chunk)), "--out", folder / "logits.npy", *options)
    rows = read_npy((folder / "logits.npy").read_bytes())[len(chunk) // 2 : -1]
    totals = [math.log(sum(map(math.exp, row))) for row in rows]
    return [[logit - total for logit in row] for row, total in zip(rows, totals, strict=True)]


def second_half_losses(model, chunk, folder):
    following = chunk[len(chunk) // 2 + 1 :]
    return [-row[token] for row, token in zip(second_half(model, chunk, folder), following, strict=True)]


@pytest.mark.parametrize("start", [[BOS], []], ids=["bos", "no bos"])
def test_the_figures_follow_from_the_logits(variant, tmp_path, start):
    model = variant({**tiny_gguf.metadata(), "tokenizer.ggml.add_bos_token": bool(start)}, tiny_gguf.random_tensors())
    ids, length = [*start, *TEXT], 33
    chunks = [start + ids[at + len(start) : at + length] for at in range(0, 3 * length, length)]
    losses = [loss for chunk in chunks for loss in second_half_losses(model, chunk, tmp_path)]
    perplexity = math.exp(statistics.mean(losses))
    assert measure(model, "--context", length, "--chunks", 3)[0] == {
        "perplexity": pytest.approx(perplexity, rel=1e-5),
        "standard_error": pytest.approx(perplexity * statistics.stdev(losses) / math.sqrt(len(losses)), rel=1e-5),
        "scored_tokens": len(losses),
        "chunks": 3,
        "context": length,
    }


@pytest.mark.parametrize("quant", ["q4_0", "f16"])
def test_the_divergence_follows_from_both_models_logits(variant, tmp_path, quant):
    model, length = variant(weights=tiny_gguf.random_tensors()), 65
    chunks = [[BOS, *TEXT[at : at + length - 1]] for at in (0, length)]
    ours, theirs = (
        [row for chunk in chunks for row in second_half(model, chunk, tmp_path, "--quant", kind)]
        for kind in (quant, "f32")
    )
    pairs = list(zip(theirs, ours, strict=True))
    divergence = statistics.mean(sum(math.exp(a) * (a - b) for a, b in zip(p, q, strict=True)) for p, q in pairs)
    agreement = statistics.mean(p.index(max(p)) == q.index(max(q)) for p, q in pairs)
    options = ("--context", length, "--chunks", 2)
    assert divergence > 1e-6 and (agreement < 1 or quant == "f16")
    assert measure(model, *options, "--quant", quant, "--against", model)[0] == {
        **measure(model, *options, "--quant", quant)[0],
        "reference_perplexity": measure(model, *options)[0]["perplexity"],
        "kl_divergence": pytest.approx(divergence, rel=1e-5, abs=2e-7),
        "top_token_agreement": pytest.approx(agreement),
    }


def test_a_model_against_itself_measures_the_grid():
    halves = "shape:tiny-llama:bf16"
    assert 0 < measure(halves, "--against", halves)[0]["kl_divergence"] < 1e-3
    done = succeed("perplexity", halves, "-f", "-", "--against", halves, "--quant", "f32", stdin=TEXT)
    assert done.stdout.endswith("mean KL divergence 0.000e+00; the likeliest token agrees 100.00% of the time\n")
    assert "--quant" not in done.stderr


def test_a_quantized_reference_comes_with_the_way_to_an_exact_one(model, tmp_path):
    blocks, exact = tmp_path / "blocks.gguf", tmp_path / "exact.gguf"
    succeed("quantize", model, blocks, "--quant", "q4_0")
    assert "the reference runs as q" in succeed("perplexity", blocks, "-f", "-", "--against", blocks, stdin=TEXT).stderr
    succeed("quantize", blocks, exact, "--quant", "f32")
    assert (
        "the reference runs as" not in succeed("perplexity", blocks, "-f", "-", "--against", exact, stdin=TEXT).stderr
    )
    measured = measure(blocks, "--against", exact)[0]
    assert measured["reference_perplexity"] != measured["perplexity"]


def test_an_unfit_reference_is_refused_by_name(model, variant):
    def refusal(reference):
        line = failure("perplexity", model, "-f", "-", "--against", reference, stdin=TEXT)
        assert str(reference) in line
        return line

    keys = tiny_gguf.metadata()
    assert "vocabulary of 260 tokens" in refusal(variant(keys, tiny_gguf.tensors(vocabulary=264)))
    assert "lower --context" in refusal(variant(keys | {"llama.context_length": 64}))
    tokens = keys["tokenizer.ggml.tokens"]
    tokens[65], tokens[66] = tokens[66], tokens[65]
    assert "different vocabularies, from token 65 on" in refusal(variant(keys))
    assert "does not exist" in refusal(model.with_name("absent.gguf"))


def test_every_digit_is_the_same_everywhere(variant):
    model = variant(weights=tiny_gguf.random_tensors())
    options = ("--quant", "f16", "--against", model)
    figures = measure(model, *options)
    for device in device_names():
        assert measure(model, *options, "--device", device, "--threads", 3, "--batch", 7) == figures


def test_a_model_that_knows_nothing_scores_its_vocabulary(variant):
    weights = tiny_gguf.tensors()
    weights["output.weight"].values = [0.0] * len(weights["output.weight"].values)
    done = succeed("perplexity", variant(weights=weights), "-f", "-", stdin=TEXT)
    assert float(done.stdout.split()[1]) == pytest.approx(tiny_gguf.VOCABULARY, rel=1e-6)
    assert done.stdout.endswith(" +/- 0.0000 (126 tokens scored, in 2 chunks of 128)\n")
    assert [line.partition(":")[0] for line in done.stderr.splitlines()] == ["[chunk 1 of 2", "[chunk 2 of 2"]


def test_a_short_text_is_one_chunk(model):
    figures, said = measure(model, "--chunks", 2, text=b"Hi, you")
    assert (figures["context"], figures["chunks"], figures["scored_tokens"]) == (8, 1, 3)
    assert "only 8 tokens" in said and "more than the text holds" in said


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_a_file_saved_on_windows(model, encoding):
    assert measure(model, text="\ufeffyou-é!\r\n".encode(encoding)) == measure(model, text="you-é!\r\n".encode())


def test_refusals(model, variant):
    assert "too short to score" in failure("perplexity", model, "-f", "-", stdin=b"abc")
    assert "limit of 128" in failure("perplexity", model, "-f", "-", "--context", 129, stdin=TEXT)
    weights = tiny_gguf.tensors()
    weights["output_norm.weight"].values = [3e38] * tiny_gguf.WIDTH
    assert "logits at position" in failure("perplexity", variant(weights=weights), "-f", "-", stdin=TEXT)
