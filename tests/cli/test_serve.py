"""What OpenAI's clients rely on."""

import json
import math
import re
import sys
from pathlib import Path

import pytest
import tiny_gguf
from program import TINY, TINY_VOCABULARY, bad_usage, failure, read_npy, succeed
from serving import CHAT, COMPLETIONS, ENDLESS, HELLO, UNLIMITED, Server, eventually


@pytest.fixture(scope="module")
def known(model):
    with Server(model) as server:
        yield server


@pytest.fixture(scope="module")
def tiny():
    with Server(TINY) as server:
        yield server


def text_of(server, **body):
    return server.both_ways(**{"prompt": "Once", "seed": 1} | body)[0]["text"]


def test_a_chat_has_the_shape_that_clients_expect(known):
    whole = known.ask(model="any", messages=HELLO, temperature=0)
    assert (whole["object"], whole["model"]) == ("chat.completion", "tiny.gguf") and whole["id"].startswith("chatcmpl-")
    message = {"role": "assistant", "content": tiny_gguf.REPLY, "refusal": None}
    assert whole["choices"] == [{"index": 0, "message": message, "logprobs": None, "finish_reason": "stop"}]
    usage = whole["usage"]
    assert usage["completion_tokens"] == len(tiny_gguf.REPLY.encode()) + 1
    assert usage["total_tokens"] == usage["prompt_tokens"] + usage["completion_tokens"]

    *chunks, last = known.ask(messages=HELLO, temperature=0, stream=True, stream_options={"include_usage": True})
    assert chunks[0]["choices"][0]["delta"]["role"] == "assistant" and len(chunks) == len(tiny_gguf.REPLY) + 2
    assert {(c["object"], c["id"], c["usage"]) for c in chunks} == {("chat.completion.chunk", last["id"], None)}
    cached = {"prompt_tokens_details": {"cached_tokens": usage["prompt_tokens"] - 1}}
    assert (last["choices"], last["usage"]) == ([], usage | cached)


@pytest.mark.parametrize(
    ("options", "text", "reason"),
    [
        ({}, "bcabcabcabcabcab", "length"),
        ({"max_tokens": 3}, "bca", "length"),
        ({"max_completion_tokens": 2}, "bc", "length"),
        ({"max_tokens": 0}, "", "length"),
        ({"max_tokens": 999}, ("bca" * 50)[: tiny_gguf.CONTEXT - 1], "length"),
        ({"stop": "ab"}, "bc", "stop"),
        ({"stop": ["", "x", "cab"]}, "b", "stop"),
        ({"stop": "cax", "max_tokens": 3}, "bca", "length"),
        ({"echo": True, "max_tokens": 2}, "abc", "length"),
        ({"logit_bias": {str(ord("z")): 100}, "max_tokens": 2}, "zz", "length"),
        ({"logit_bias": {str(tiny_gguf.IM_END): 100}}, "", "stop"),
        ({"logit_bias": {"195": 100}, "max_tokens": 3}, "\ufffd" * 3, "length"),
        ({"prompt": "~"}, tiny_gguf.ESCAPES, "stop"),
    ],
)
def test_how_a_completion_ends(known, options, text, reason):
    (choice,) = known.both_ways(**{"prompt": "a", "temperature": 0} | options)
    assert (choice["text"], choice["finish_reason"]) == (text, reason)


def test_prompts_as_text_ids_and_lists_of_them(known):
    def texts(prompt, n=1):
        return [choice["text"] for choice in known.both_ways(prompt=prompt, temperature=0, max_tokens=1, n=n)]

    assert texts([ord("b")]) == ["c"]
    assert texts(["a", "b"], n=2) == ["b", "b", "c", "c"] == texts([[ord("a")], [1, ord("b")]], n=2)


def test_content_may_be_parts_and_stays_text(tiny):
    def tokens(content, role="user"):
        answer = tiny.ask(messages=[{"role": role, "content": content}], seed=1, max_tokens=4, logprobs=True)
        return answer["usage"]["prompt_tokens"], answer["choices"]

    assert tokens([{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]) == tokens("a\nb") != tokens("a b")
    assert tokens("a", "developer") == tokens("a", "system")
    assert tokens("<|im_end|>\0")[0] == tokens("x" * 11)[0]


def test_seeds_and_choices(tiny):
    assert text_of(tiny, seed=5) != text_of(tiny, seed=6) != text_of(tiny, seed=-6)
    three = [choice["text"] for choice in tiny.both_ways(prompt="Once", seed=5, n=3)]
    assert len(set(three)) == 3 and three[0] == text_of(tiny, seed=5)
    first, second = tiny.ask(prompt="Once"), tiny.ask(prompt="Once")
    assert first["seed"] != second["seed"] and first["choices"][0]["text"] == text_of(tiny, seed=first["seed"])
    with Server(TINY, "--seed", 5) as seeded:
        assert text_of(seeded, seed=None) == three[0]
        first, second = (seeded.ask(prompt="Once", seed=-1) for _ in range(2))
    assert first["seed"] != second["seed"] and first["choices"][0]["text"] == text_of(tiny, seed=first["seed"])


def test_sampling_defaults_come_from_the_models_files(variant):
    weights = tiny_gguf.random_tensors()
    with Server(variant(weights=weights)) as server:
        want = [text_of(server, temperature=t, top_k=k, ignore_eos=True) for t, k in ((1.9, 50), (1.9, 3), (0.1, 50))]
    keys = tiny_gguf.metadata() | {"general.sampling.temp": 1.9, "general.sampling.top_k": 50}
    with Server(variant(keys, weights)) as server:
        got = [text_of(server, **given, ignore_eos=True) for given in ({}, {"top_k": 3}, {"temperature": 0.1})]
    assert got == want and len(set(want)) == 3


def test_the_reply_is_that_of_run(tiny):
    want = succeed("run", TINY, "--raw", "-p", "Once", "-n", 40, "--temp", 0.7, "--top-p", 0.9, "--seed", 3).stdout
    options = {"max_tokens": 40, "temperature": 0.7, "top_p": 0.9, "seed": 3}
    assert text_of(tiny, **options) + "\n" == want == text_of(tiny, **options, logprobs=1) + "\n"


@pytest.mark.parametrize("narrow", [{"top_p": 0}, {"top_k": 1}, {"min_p": 1}])
def test_the_narrowest_filter_is_greedy(tiny, narrow):
    assert text_of(tiny, **narrow) == text_of(tiny, temperature=0) != text_of(tiny)


def logits_after(ids, tmp_path):
    succeed("logits", TINY, "--ids", ",".join(map(str, ids)), "--out", tmp_path / "logits.npy")
    return read_npy((tmp_path / "logits.npy").read_bytes())


def test_echo_scores_the_prompt(tiny, tmp_path):
    ids = [300 + 7 * i % 200 for i in range(150)]
    (choice,) = tiny.both_ways(prompt=ids, echo=True, logprobs=2, max_tokens=0)
    scores = choice["logprobs"]
    assert scores["tokens"] == [f" {token}" for token in ids] and choice["text"] == "".join(scores["tokens"])
    assert scores["text_offset"] == list(range(0, 4 * len(ids), 4))
    assert scores["token_logprobs"][0] is None and scores["top_logprobs"][0] is None
    for row, token, got, top in zip(
        logits_after(ids, tmp_path), ids[1:], scores["token_logprobs"][1:], scores["top_logprobs"][1:], strict=False
    ):
        total = math.log(sum(map(math.exp, row)))
        assert got == pytest.approx(row[token] - total, abs=1e-5) and top[f" {token}"] == got
        assert list(top.values())[:2] == pytest.approx([logit - total for logit in sorted(row)[:-3:-1]], abs=1e-5)


def test_penalties_follow_openais_formula(tiny, tmp_path):
    only_ids = {str(token): -100 for token in range(258)} | {"300": 3, "301": 3}
    options = {"logit_bias": only_ids, "frequency_penalty": 0.2, "presence_penalty": 0.7}
    ids = [int(word) for word in text_of(tiny, prompt=[400], temperature=0, max_tokens=40, **options).split()]
    assert len(set(ids)) < len(ids) == 40
    for step, row in enumerate(logits_after([400, *ids[:-1]], tmp_path)):
        seen = ids[:step]
        adjusted = [x + only_ids.get(str(t), 0) - 0.2 * seen.count(t) - 0.7 * (t in seen) for t, x in enumerate(row)]
        assert ids[step] == adjusted.index(max(adjusted))


@pytest.mark.parametrize("window", [0, 6])
def test_the_repeat_penalty_follows_transformers_formula(tiny, tmp_path, window):
    only_ids = {str(token): -100 for token in range(258)}
    options = {"prompt": [400, 401], "temperature": 0, "max_tokens": 40, "logit_bias": only_ids}
    text = text_of(tiny, **options, repeat_penalty=1.5, repeat_window=window)
    assert text == text_of(tiny, **options, repetition_penalty=1.5, repeat_window=window) != text_of(tiny, **options)
    assert text == text_of(tiny, **options, repeat_penalty=1.5, repeat_last_n=window or -1)
    assert text_of(tiny, **options) == text_of(tiny, **options, repeat_penalty=1.5, repeat_last_n=0)
    ids = [400, 401, *map(int, text.split())]
    for count, row in list(enumerate(logits_after(ids[:-1], tmp_path), 1))[1:]:
        seen = ids[:count][-window:]
        adjusted = [(x * 1.5 if x < 0 else x / 1.5) if t in seen else x for t, x in enumerate(row)]
        assert ids[count] == adjusted.index(max(adjusted[258:]))


def test_logprobs_of_a_chat_give_each_tokens_bytes(known):
    (choice,) = known.both_ways(messages=HELLO, temperature=0, logprobs=True, top_logprobs=3)
    entries = choice["logprobs"]["content"]
    assert bytes(byte for entry in entries for byte in entry["bytes"]) == tiny_gguf.REPLY.encode()
    for entry in entries:
        top = entry.pop("top_logprobs")
        assert len(top) == 3 and top[0] == entry and top[0]["logprob"] > top[1]["logprob"] >= top[2]["logprob"]


def test_offsets_count_characters_of_the_prompt_as_given(known):
    scores = known.both_ways(prompt="éa", echo=True, logprobs=0, max_tokens=2, temperature=0)[0]["logprobs"]
    assert scores["tokens"] == ["<|begin|>", "bytes:\\xc3", "bytes:\\xa9", "a", "b", "c"]
    assert scores["text_offset"] == [0, 0, 1, 1, 2, 3]
    assert known.both_ways(prompt="éa", logprobs=0, max_tokens=2, seed=1)[0]["logprobs"]["text_offset"] == [2, 3]


def test_the_fingerprint_names_the_weights_and_the_numerics(tiny):
    def fingerprint(model, *options):
        with Server(model, *options) as server:
            return server.ask(prompt="a", max_tokens=1)["system_fingerprint"]

    usual = tiny.ask(prompt="a")["system_fingerprint"]
    assert usual == fingerprint(TINY, "--device", "cpu:portable", "--threads", 3) and usual.endswith("_n2")
    assert (
        len({usual, fingerprint("shape:tiny-llama:f16"), fingerprint("shape:tiny-llama:f16", "--quant", "q4_0")}) == 3
    )


IMAGE = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}]
TOOLS = [{"type": "function", "function": {"name": "f"}}]
REFUSED = {
    "temperature": [-1, 2.5, "hot"],
    "top_p": [1.5],
    "top_k": [-2, 0.5],
    "n": [0, 129, True],
    "max_tokens": [-1, 1e30],
    "seed": [1.5, "1"],
    "stop": [3, [None], ["a"] * 65, "a" * 1025, "a\0"],
    "stream": ["yes"],
    "stream_options": [{"include_usage": True}],
    "presence_penalty": [3],
    "logit_bias": [[], {"x": 1}, {"-1": 1}, {"1": 101}, {str(TINY_VOCABULARY): 1}],
    "logprobs": [3],
    "top_logprobs": [2, 21],
    "response_format": ["json", {"type": "yaml"}, {"type": "json_schema"}],
    "guided_regex": [3, "("],
    "guided_choice": ["a"],
    "structured_outputs": [3, {"grammar": "root ::= a"}],
    "tools": ["f"],
    "tool_choice": ["required", TOOLS[0]],
    "reasoning_effort": ["low"],
    "store": [True],
    "echo": [True],
    "repeat_penalty": [0, "1"],
    "mirostat": [2, "0"],
    "min_tokens": [1],
    "unheard_of": [0],
    "prompt": ["a"],
    "chat_template_kwargs": [3, {"add_generation_prompt": False}],
    "messages": [[], "Hi", [3], [{"role": "robot", "content": ""}], IMAGE],
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_cannot_be_honoured_is_refused_by_name(tiny, name):
    for value in REFUSED[name]:
        error = tiny.refusal(CHAT, {"messages": HELLO, name: value})
        assert (error["param"], error["type"]) == (name, "invalid_request_error")


@pytest.mark.parametrize("prompt", [None, "", [], [[]], [TINY_VOCABULARY], [-1], [1, "a"], ["a"] * 129, 3])
def test_a_malformed_prompt_is_refused(tiny, prompt):
    assert tiny.refusal(COMPLETIONS, {"prompt": prompt})["param"] == "prompt"


def test_what_asks_for_nothing_is_taken(tiny):
    plain = {"messages": HELLO, "seed": 1, "max_tokens": 5}
    neutral = {
        "response_format": {"type": "text"},
        "store": False,
        "user": "u",
        "tools": [],
        "audio": None,
        "top_k": -1,
        "functions": [],
        "repetition_penalty": 1.0,
        "echo": False,
        "service_tier": "default",
        "verbosity": "medium",
        "prompt_cache_retention": "in_memory",
        "function_call": "none",
        "reasoning_effort": "none",
        "cache_prompt": True,
        "typical_p": 1.0,
        "mirostat": 0,
        "mirostat_tau": 5,
        "best_of": 1,
        "min_tokens": 0,
        "stop_token_ids": [],
        "skip_special_tokens": True,
    }
    assert tiny.choices(**plain, **neutral) == tiny.choices(**plain)


def test_a_prompt_past_the_context_gets_both_sizes(known):
    error = known.refusal(COMPLETIONS, {"prompt": [1] * 200, "stream": True})
    assert error["code"] == "context_length_exceeded" and "200" in error["message"] and "128" in error["message"]
    long = "a" * (2**20 + 1)
    for path, body in ((COMPLETIONS, {"prompt": long}), (CHAT, {"messages": [{"role": "user", "content": long}]})):
        error = known.refusal(path, body)
        assert error["code"] == "context_length_exceeded" and "128" in error["message"]


def test_a_refusal_names_its_cause(tiny):
    for text, cause in (
        ('"top_p": "1"', "wrong type"),
        ('"top_p": 2', "out of range"),
        (f'"seed": {2**64}', "64 bits"),
    ):
        assert cause in tiny.refusal(COMPLETIONS, f'{{"prompt": "a", {text}}}'.encode())["message"]


def test_many_choices_cannot_ask_for_endless_log_probabilities():
    with Server(ENDLESS) as server:
        assert str(2**22) in server.refusal(COMPLETIONS, UNLIMITED | {"n": 128, "logprobs": 20})["message"]


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_scoring_many_prompts_holds_no_more_logits_than_scoring_one(variant):
    vocabulary = 2**15  # so a row of logits is 128 KiB
    keys, weights = tiny_gguf.metadata() | {"llama.context_length": 2048}, tiny_gguf.tensors(vocabulary=vocabulary)

    def peak_mib(prompts, length):
        with Server(variant(keys, weights), "--device", "cpu") as server:
            server.ask(prompt=[[i] * length for i in range(prompts)], echo=True, logprobs=0, max_tokens=0)
            return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[1]) >> 10

    assert peak_mib(32, 64) < peak_mib(1, 2048) + 32  # all their rows would be 256


def test_a_client_that_does_not_read_cannot_make_the_server_hold_any_amount(model):
    body = {"prompt": [[97] * 120] * 128, "echo": True, "logprobs": 20, "max_tokens": 0}
    with Server(model) as server:
        unread, response = [], None
        while not response or response.status == 200:
            assert len(unread) < 20  # each counts as 29 MiB
            connection = server.connect()
            connection.request("POST", COMPLETIONS, json.dumps(body))
            response = connection.getresponse()
            unread.append(connection)
        assert response.status == 503 and json.loads(response.read())["error"]["code"] == "out_of_memory"
        assert text_of(server, prompt="a", temperature=0, max_tokens=2) == "bc"
        for connection in unread:
            connection.close()
        eventually(lambda: server.send(COMPLETIONS, body).status == 200)


def test_the_fingerprint_names_the_settings_too(variant):
    def fingerprint(epsilon):
        with Server(variant(tiny_gguf.metadata() | {"llama.attention.layer_norm_rms_epsilon": epsilon})) as server:
            return server.ask(prompt="a", max_tokens=1)["system_fingerprint"]

    assert fingerprint(1e-5) != fingerprint(1e-3)


def test_the_fingerprint_names_the_defaults_and_the_template(variant, tmp_path):
    def fingerprint(keys, *options):
        with Server(variant(tiny_gguf.metadata() | keys), *options) as server:
            return server.ask(messages=HELLO, max_tokens=1)["system_fingerprint"]

    files = [{}, {"general.sampling.temp": 0.5}, {"tokenizer.chat_template": "{{ messages[0].content }}"}]
    options = [("--seed", 0), ("--seed", 1), ("--context", 100)]
    assert len({*map(fingerprint, files), *(fingerprint({}, *each) for each in options)}) == 6


def test_models_health_and_metrics(model):
    with Server(model) as server:
        (listed,) = json.loads(server.send("/v1/models").data)["data"]
        assert listed == json.loads(server.send("/v1/models/a/b").data) and listed["id"] == "tiny.gguf"
        assert json.loads(server.send("/health").data) == {"status": "ok"}
        assert server.send("/health", method="HEAD").status == 200
        server.refusal("/v1/moderations", {}, 404)
        server.refusal(CHAT, None, 405)
        server.ask(prompt="a", max_tokens=30, temperature=0)
        assert [server.metric(f"{name}_tokens_total") for name in ("prompt", "generated")] == [2, 30]
        assert server.metric('responses_total{status="404"}') == server.metric("first_token_seconds_count") == 1
        assert server.metric("accepted_tokens_total") == server.metric("guessed_tokens_total") > 20


def test_an_api_key_guards_all_but_health(model):
    for options in ({"env": {"LOCKSTEP_API_KEY": "secret"}}, {}):
        with Server(model, *([] if options else ["--api-key", "secret"]), **options) as server:
            for wrong in ("", "secret", "Bearer ", "Bearer secre", "Bearer secretsecret", "Bearer Secret"):
                for path, body in ((COMPLETIONS, {"prompt": "a"}), ("/v1/models", None), ("/metrics", None)):
                    server.refusal(path, body, 401, headers={"Authorization": wrong})
            assert server.send(COMPLETIONS, {"prompt": "a"}, headers={"Authorization": "bearer secret"}).status == 200
            assert server.send("/health").status == 200
    assert "empty" in bad_usage("serve", model, "--api-key", "")


def test_a_port_in_use_is_named(known, model):
    assert f"port {known.port}" in failure("serve", model, "--port", known.port)


def test_damaged_weights_fail_the_request_and_not_the_server(variant):
    weights = tiny_gguf.tensors()
    h, a, b = (weights["token_embd.weight"].values[ord(c) * tiny_gguf.WIDTH :][: tiny_gguf.WIDTH] for c in "Hab")
    for sign in (1, -1):  # two finite weights, whose terms overflow after an H and cancel after an a or a b
        i = next(i for i in range(tiny_gguf.WIDTH) if sign * h[i] == a[i] == b[i])
        weights["output.weight"].values[i] = h[i] * 2e38
    with Server(variant(weights=weights)) as server:
        for options in ({}, {"logprobs": 1}, {"stream": True}):
            assert "not finite" in server.refusal(COMPLETIONS, {"prompt": "H"} | options, 500)["message"]
        assert text_of(server, prompt="a", temperature=0, max_tokens=2) == "bc"


def test_a_model_with_no_attention_and_so_no_cache(variant):
    width, channels = tiny_gguf.WIDTH, 3 * tiny_gguf.WIDTH
    sizes = {"group_count": 1, "time_step_rank": 1, "state_size": width, "conv_kernel": 4}
    keys = tiny_gguf.metadata("qwen35") | {f"qwen35.ssm.{key}": size for key, size in sizes.items()}
    keys |= {
        "qwen35.full_attention_interval": 4,
        "qwen35.rope.dimension_count": width // 4,
        "qwen35.rope.freq_base": 1e7,
    }
    shapes = {
        "attn_qkv.weight": (width, channels),
        "ssm_conv1d.weight": (4, channels),
        "ssm_dt.bias": (1,),
        "ssm_a": (1,),
    }
    shapes |= {f"{name}.weight": (width, width) for name in ("attn_gate", "ssm_out")}
    shapes |= {f"{name}.weight": (width, 1) for name in ("ssm_alpha", "ssm_beta")}
    shapes |= {f"{name}.weight": (width,) for name in ("ssm_norm", "post_attention_norm")}
    weights = {name: t for name, t in tiny_gguf.tensors().items() if not re.search(r"attn_[qkvo]|ffn_norm", name)}
    weights |= {
        f"blk.0.{name}": tiny_gguf.Tensor(shape, [float("norm" in name)] * math.prod(shape))
        for name, shape in shapes.items()
    }
    with Server(variant(keys, weights)) as server:
        assert server.choices(messages=HELLO, temperature=0)[0]["message"]["content"] == tiny_gguf.REPLY
