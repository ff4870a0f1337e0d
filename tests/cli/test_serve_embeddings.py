"""/v1/embeddings and /v1/rerank, on one server with a chat model."""

import base64
import json
import struct
from concurrent.futures import ThreadPoolExecutor

import pytest
from program import TINY, output
from serving import CHAT, HELLO, Server, eventually

EMBEDDINGS, RERANK = "/v1/embeddings", "/v1/rerank"
EMBEDDER, RERANKER, LIMIT, WIDTH = "shape:tiny-bert:f32", "shape:tiny-reranker:q8_0", 600, 96
TEXTS = ["one", "", "twö and three", "four " * 40]
LINES = "\n".join(TEXTS).encode()


@pytest.fixture(scope="module")
def server():
    with Server(TINY, EMBEDDER, RERANKER) as running:
        yield running


def post(server, path, **body):
    response = server.send(path, body)
    assert response.status == 200, response.data
    return json.loads(response.data)


def vectors(server, texts, **more):
    data = post(server, EMBEDDINGS, input=texts, **more)["data"]
    assert [each["index"] for each in data] == list(range(len(data)))
    return [each["embedding"] for each in data]


def printed(*options):
    return [json.loads(line) for line in output("embed", EMBEDDER, *options, stdin=LINES).splitlines()]


def test_vectors_are_those_of_the_command_line(server):
    want = printed()
    assert vectors(server, TEXTS) == want and vectors(server, TEXTS[0], model=EMBEDDER) == want[:1]
    packed = [base64.b64decode(text) for text in vectors(server, TEXTS, encoding_format="base64")]
    assert packed == [struct.pack(f"<{WIDTH}f", *row) for row in want]
    assert vectors(server, TEXTS, dimensions=7) == printed("--dimensions", 7)
    answer = post(server, EMBEDDINGS, input=["ab", "c"])
    assert (answer["model"], answer["usage"]) == (EMBEDDER, {"prompt_tokens": 7, "total_tokens": 7})


def test_token_ids_must_be_the_models_own(server):
    ids = post(server, "/tokenize", model=EMBEDDER, prompt="one")["tokens"]
    assert vectors(server, ids) * 2 == vectors(server, [ids, ids]) == vectors(server, ["one", "one"])
    for wrong in ids[1:], [ids[0], 9999, ids[-1]], [ids[0], -1, ids[-1]], [ids, "one"]:
        assert "check_embedding_ctx_length" in server.refusal(EMBEDDINGS, {"input": wrong})["message"]


def test_load_changes_no_bit(server):
    requests = [
        {"texts": [f"text {j} " * (j % 9) for j in range(i, 9 * i)], "dimensions": 90 - i} for i in range(1, 25)
    ]
    alone = [vectors(server, **each) for each in requests]
    with ThreadPoolExecutor(12) as pool:
        chat = pool.submit(server.ask, messages=HELLO, max_tokens=20)
        assert list(pool.map(lambda each: vectors(server, **each), requests)) == alone
    assert chat.result()["model"] == TINY


def test_rerank(server):
    rows = [line.split("\t") for line in output("rerank", RERANKER, "which?", stdin=LINES).splitlines()]
    want = [{"index": int(number) - 1, "relevance_score": float(score)} for score, number, _ in rows]
    assert post(server, RERANK, query="which?", documents=TEXTS)["results"] == want
    documents = [{"text": text} for text in TEXTS]
    top = post(server, RERANK, query="which?", documents=documents, top_n=2, return_documents=True)["results"]
    assert top == [each | {"document": documents[each["index"]]} for each in want[:2]]
    assert post(server, RERANK, query="which?", documents=[])["results"] == []


def test_a_long_text_is_refused_unless_truncation_is_asked_for(server):
    error = server.refusal(EMBEDDINGS, {"input": ["a", "a" * 700]})
    assert error["code"] == "context_length_exceeded" and f"702 tokens, but the limit is {LIMIT}" in error["message"]
    cut = vectors(server, "a" * (LIMIT - 2))
    assert vectors(server, "a" * 700, truncate=True) == vectors(server, "a" * 700, truncate_prompt_tokens=-1) == cut
    assert vectors(server, "a" * 700, truncate_prompt_tokens=5) == vectors(server, "aaa")
    with Server(EMBEDDER, "--truncate") as lenient:
        assert vectors(lenient, "a" * 700, model="text-embedding-3-small") == cut
        lenient.refusal(EMBEDDINGS, {"input": "a" * 700, "truncate": False})
        assert "/v1/embeddings" in lenient.refusal(CHAT, {"messages": HELLO})["message"]


def test_refusals(server):
    listed = json.loads(server.send("/v1/models").data)["data"]
    assert [each["task"] for each in listed] == ["generate", "embed", "rerank"]
    pair = {"query": "a", "documents": ["b"]}
    for path, body, parameter in (
        (EMBEDDINGS, {"input": "a", "model": TINY}, "model"),
        (RERANK, pair | {"model": EMBEDDER}, "model"),
        (CHAT, {"messages": HELLO, "model": RERANKER}, "model"),
        *((EMBEDDINGS, {"input": wrong}, "input") for wrong in (None, [], 3, ["a", 3], ["a"] * 2049)),
        *((EMBEDDINGS, {"input": "a", key: 97}, key) for key in ("dimensions", "encoding_format", "task", "stream")),
        *((RERANK, pair | {key: 1.5}, key) for key in ("query", "documents", "top_n", "return_documents")),
    ):
        assert server.refusal(path, body)["param"] == parameter


def test_a_large_request_holds_up_no_other_and_ends_with_its_client():
    with Server("shape:minilm-l6:q8_0") as slow:
        with slow.begin({"input": ["a" * 500] * 2048}, EMBEDDINGS):
            eventually(lambda: slow.metric("prompt_tokens_total"))
            assert len(vectors(slow, "a")) == 1
        eventually(lambda: slow.metric('responses_total{status="499"}'))
        assert slow.metric("prompt_tokens_total") < 500 * 2048
