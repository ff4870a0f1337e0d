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


def second_half_losses(model, chunk, folder):
    succeed("logits", model, "--ids", ",".join(map(str, chunk)), "--out", folder / "logits.npy")
    logits = read_npy((folder / "logits.npy").read_bytes())
    scored = range(len(chunk) // 2, len(chunk) - 1)
    return [math.log(sum(map(math.exp, logits[i]))) - logits[i][chunk[i + 1]] for i in scored]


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


def test_every_digit_is_the_same_everywhere(variant):
    model = variant(weights=tiny_gguf.random_tensors())
    figures = measure(model)
    for device in device_names():
        assert measure(model, "--device", device, "--threads", 3, "--batch", 7) == figures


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
