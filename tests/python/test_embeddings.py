"""Model.embed and Model.rerank, against the server."""

import json

import lockstep
import numpy as np
import pytest
from serving import Server

EMBEDDER, RERANKER = "shape:tiny-bert:f32", "shape:tiny-reranker:f32"
TEXTS = ["Lockstep", "é", "the same bits on every device"]


def test_vectors_are_the_servers(device):
    with Server(EMBEDDER) as server:
        want = [each["embedding"] for each in json.loads(server.send("/v1/embeddings", {"input": TEXTS}).data)["data"]]
    model = lockstep.Model(EMBEDDER, {"cuda": "cuda:0"}.get(device, device))
    vectors = model.embed(TEXTS * 200)
    assert vectors.tobytes() == np.array(want * 200, "f4").tobytes() and vectors.flags.writeable
    assert np.array_equal(model.embed("step", prompt="Lock"), vectors[0]) and model.embed([]).shape == (0, len(want[0]))
    short = model.embed(TEXTS, dimensions=8, normalize=True)
    assert short.shape == (3, 8) and np.allclose(np.linalg.norm(short, axis=1), 1)


def test_scores_rank_as_the_servers():
    with Server(RERANKER) as server:
        ranked = json.loads(server.send("/v1/rerank", {"query": "bits", "documents": TEXTS}).data)["results"]
    scores = lockstep.Model(RERANKER).rerank("bits", TEXTS)
    assert scores.shape == (3,) and np.argsort(-scores).tolist() == [each["index"] for each in ranked]


def test_a_long_text_is_cut_only_if_asked():
    model = lockstep.Model(EMBEDDER)
    with pytest.raises(ValueError, match="text 2"):
        model.embed(["a", "ab" * 50], max_tokens=9)
    assert np.array_equal(*model.embed(["ab" * 10, "ab" * 50], max_tokens=9, truncate=True))


@pytest.mark.parametrize(
    ("path", "call", "kind"),
    [
        (EMBEDDER, lambda model: model.rerank("a", ["b"]), ValueError),
        (EMBEDDER, lambda model: model.embed([1]), TypeError),
        (EMBEDDER, lambda model: model.embed(["a"], dimensions=10**6), ValueError),
        (EMBEDDER, lambda model: model.logits([1]), (ValueError, RuntimeError)),
        (RERANKER, lambda model: model.embed(["a"]), ValueError),
        (RERANKER, lambda model: model.rerank("a", "b"), TypeError),
        ("shape:tiny-llama:q4_0", lambda model: model.embed(["a"]), ValueError),
    ],
)
def test_refusals(path, call, kind):
    with pytest.raises(kind):
        call(lockstep.Model(path))
