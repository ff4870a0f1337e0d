"""Downloads from a mock hub: which files are taken, the cache, interruptions and access."""

import email.utils
import fcntl
import os
import pty
import resource
import subprocess
import time

import pytest
from hub_user import (
    CONFIG,
    CUT,
    INDEX,
    MODEL,
    SHAPES,
    SMALL,
    UNWANTED,
    UPDATED,
    WEIGHTS,
    WHOLE,
    as_json,
    finish,
    safetensors,
)
from mock_hub import REPO, Fault
from tiny_gguf import CHATML

OFFLINE_ADVICE = "lockstep bench shape:smollm2-135m:q8_0"


# Which files are taken


@pytest.mark.parametrize("redirects", [True, False])
def test_takes_the_model_and_nothing_else(hub, user, redirects):
    hub.redirects = redirects
    assert user.succeeds() == "downloading model.safetensors (1.1 MB)\n"
    assert user.cached() == WHOLE
    assert not user.parts()


def test_tokenize_leaves_the_weights_for_later(user):
    user.succeeds("tokenize", MODEL, "-p", "hi")
    assert user.cached() == SMALL
    user.succeeds()
    assert user.cached() == WHOLE


def test_takes_the_shards_that_the_index_names(hub, user):
    shards = {"first.safetensors": list(SHAPES)[:3], "second.safetensors": list(SHAPES)[3:]}
    index = {"weight_map": {tensor: shard for shard, tensors in shards.items() for tensor in tensors}}
    files = SMALL | {INDEX: as_json(index)} | {shard: safetensors(tensors) for shard, tensors in shards.items()}
    hub.publish(files | {"consolidated.safetensors": b"a second copy"})
    hub.faults["second.safetensors"] = [Fault(status=404)]
    user.fails()
    user.succeeds()
    assert user.cached() == files
    assert hub.offsets("first.safetensors") == [0]


def test_takes_a_named_gguf_file(hub, user, gguf):
    name = "q 8/50% #1?é.gguf"
    hub.publish(WHOLE | {name: gguf, "other.gguf": gguf})
    user.succeeds("info", f"{MODEL}/{name}")
    assert user.cached() == {name: gguf}


def test_takes_the_only_gguf_file(hub, user, gguf):
    hub.publish({"README.md": b"hello", "only.gguf": gguf})
    user.succeeds()
    assert user.cached() == {"only.gguf": gguf}


def test_takes_templates_but_no_other_form_of_the_weights(hub, user):
    wanted = WHOLE | {
        "added_tokens.json": b"{}",
        "special_tokens_map.json": b"{}",
        "chat_template.jinja": CHATML.encode(),
        "additional_chat_templates/tool_use.jinja": CHATML.encode(),
        "chat_template.json": as_json({"chat_template": CHATML}),
    }
    others = ["64-8bits.tflite", "flax_model.msgpack", "tf_model.h5", "rust_model.ot", "onnx/config.json", "q8.gguf"]
    hub.publish(wanted | UNWANTED | dict.fromkeys(others, b"unread"))
    user.succeeds()
    assert user.cached() == wanted


def split_name(part):
    return f"q4/tiny-{part:05}-of-00003.gguf"


@pytest.mark.parametrize("name", [MODEL, f"{MODEL}/{split_name(1)}", f"{MODEL}/{split_name(3)}"])
def test_takes_every_part_of_a_split_model(hub, user, gguf, name):
    """Only the first part is a model, so that is the one that was opened."""
    parts = {split_name(1): gguf, split_name(2): b"second", split_name(3): b"third"}
    hub.publish(parts | {"README.md": b"hello"})
    user.succeeds("tokenize", name, "-p", "hi")
    assert user.cached() == {split_name(1): gguf}
    user.succeeds("info", name)
    assert user.cached() == parts


@pytest.mark.parametrize(
    ("name", "files", "expected"),
    [
        (MODEL, [split_name(1), split_name(3)], f"lacks {split_name(2)}"),
        (MODEL, [*map(split_name, (1, 2, 3)), "q8.gguf"], f"for example: {split_name(1)}, q8.gguf"),
        (MODEL, [f"q{i}.gguf" for i in range(200)], f"200 GGUF files; name one as {MODEL}/FILE, for example: q0.gguf"),
        (MODEL, ["config.json", "pytorch_model.bin"], "neither model.safetensors nor a GGUF file"),
        (f"{MODEL}/q5.gguf", ["q4.gguf", "q8.gguf"], "no file q5.gguf; it has, for example: q4.gguf, q8.gguf"),
        (f"{MODEL}/q5.gguf", [WEIGHTS], "no GGUF file"),
    ],
)
def test_says_what_a_repository_offers(hub, user, name, files, expected):
    hub.publish(dict.fromkeys(files, b"unread"))
    assert expected in user.fails("info", name)
    assert not user.cached()


def test_all_files_come_from_one_commit(hub, user):
    commit = hub.head
    hub.after_listing = lambda: hub.publish(UPDATED)
    user.succeeds()
    assert user.cached(commit) == WHOLE


# The cache


def test_a_cached_model_needs_no_request(hub, user, gguf):
    user.succeeds()
    hub.publish(UPDATED | {"new.gguf": gguf})
    user.succeeds("info", f"{MODEL}/new.gguf")
    hub.requests.clear()
    assert user.succeeds() == ""
    user.succeeds("info", f"{MODEL}/new.gguf")
    user.succeeds("tokenize", MODEL, "-p", "hi")
    assert not hub.requests


def test_reads_a_cache_laid_out_as_documented(hub, user):
    """Users' caches outlive releases: this test may be added to, but never changed."""
    commit = "ab" * 20
    (user.folder / commit).mkdir(parents=True)
    for name, data in WHOLE.items():
        (user.folder / commit / name).write_bytes(data)
    (user.folder / "snapshots.json").write_bytes(as_json([{"commit": commit, "files": list(WHOLE), "later": 1}]))
    user.succeeds()
    assert not hub.requests


def test_a_cache_from_before_added_tokens_were_fetched_is_whole(hub, user):
    hub.publish(WHOLE | {"added_tokens.json": b"{}"})
    user.succeeds()
    (user.folder / hub.head / "added_tokens.json").unlink()
    hub.requests.clear()
    user.succeeds()
    assert not hub.requests


@pytest.mark.parametrize("record", [b"", b"{}", b'[{"commit": "..", "files": ["model.safetensors"]}, 1]'])
def test_a_damaged_record_is_rebuilt(hub, user, record):
    user.succeeds()
    (user.folder / "snapshots.json").write_bytes(record)
    hub.requests.clear()
    user.succeeds()
    assert len(hub.requests) == 1


def test_a_deleted_file_is_fetched_again(hub, user):
    user.succeeds()
    (user.folder / hub.head / "tokenizer.json").unlink()
    user.succeeds()
    assert user.cached() == WHOLE
    assert hub.offsets(WEIGHTS) == [0]


@pytest.mark.parametrize(
    ("settings", "root"),
    [({}, ".cache/huggingface"), ({"XDG_CACHE_HOME": "~/xdg"}, "xdg/huggingface"), ({"HF_HOME": "~/a b"}, "a b")],
)
def test_the_cache_is_where_huggingface_hub_would_put_it(user, tmp_path, settings, root):
    user.env |= {"HF_HOME": ""} | settings
    user.succeeds()
    assert (tmp_path / root / "lockstep" / REPO / "snapshots.json").exists()


def test_a_second_process_waits_for_the_first(hub, user):
    first = user.start_and_hang()
    second = user.start()
    assert "waiting for another process" in second.stderr.readline()
    hub.release.set()
    finish(first, 0)
    finish(second, 0)
    assert user.cached() == WHOLE
    assert hub.offsets(WEIGHTS) == [0, CUT]


# Interruptions


@pytest.mark.parametrize(
    ("faults", "offsets"),
    [
        pytest.param([Fault(cut=CUT)] * 5, [i * CUT for i in range(6)], id="dropped, but advancing"),
        pytest.param([Fault(cut=CUT, omit_length=True)], [0, CUT], id="dropped with no length"),
        pytest.param([Fault(cut=CUT), Fault(ignore_range=True)], [0, CUT], id="range ignored"),
        pytest.param([Fault(status=503), Fault(status=429)], [0, 0, 0], id="busy"),
        pytest.param([Fault(cut=0, hang=True)], [0, 0], id="stalled"),
    ],
)
def test_retries(hub, user, faults, offsets):
    if faults[0].hang:
        user.env["HF_HUB_DOWNLOAD_TIMEOUT"] = "2"
    hub.faults[WEIGHTS] = list(faults)
    user.succeeds()
    assert user.cached() == WHOLE
    assert hub.offsets(WEIGHTS) == offsets


@pytest.mark.parametrize("status", [429, 503])
def test_asks_again_no_sooner_than_it_is_told(hub, user, status):
    date = int(time.time()) + 3
    hub.faults[WEIGHTS] = [Fault(status, email.utils.formatdate(date, usegmt=True)), Fault(status, "1")]
    assert "waiting 1 s" in user.succeeds()
    _, second, third = (r.time for r in hub.requests if (r.host, r.method) == ("cdn", "GET"))
    assert second >= date and third >= second + 1


def test_does_not_wait_longer_than_its_cap(hub, user):
    hub.faults[WEIGHTS] = [Fault(429, "301")]
    assert "a wait of 301 s" in user.fails()
    assert hub.offsets(WEIGHTS) == [0]


def test_removes_the_part_of_a_file_that_has_left_the_hub(hub, user, gguf):
    user.interrupt()
    hub.publish({"only.gguf": gguf})
    user.succeeds()
    assert not user.parts()


@pytest.mark.parametrize(("days", "locked", "kept"), [(6, False, True), (8, False, False), (8, True, True)])
def test_any_download_removes_parts_that_were_given_up(user, days, locked, kept):
    user.interrupt()
    other = user.folder.rename(user.folder.with_name("other"))
    (part,) = other.glob("parts/*")
    os.utime(part, (time.time() - days * 24 * 3600,) * 2)
    with open(other / "lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX if locked else fcntl.LOCK_UN)
        user.succeeds()
    assert part.exists() == kept


def test_gives_up_when_retries_bring_nothing_new(hub, user):
    hub.faults[WEIGHTS] = [Fault(cut=CUT, ignore_range=True)] * 10
    assert "run the command again to resume" in user.fails()
    assert hub.offsets(WEIGHTS) == [0, CUT, CUT, CUT]
    assert user.cached() == SMALL


def test_resumes_after_being_killed(hub, user):
    user.interrupt()
    assert user.cached() == SMALL
    assert user.succeeds() == "resuming model.safetensors (0.1 of 1.1 MB)\n"
    assert user.cached() == WHOLE
    assert hub.offsets(WEIGHTS) == [0, CUT]


@pytest.mark.parametrize(("files", "offset"), [(UPDATED, 0), (UPDATED | {WEIGHTS: WHOLE[WEIGHTS]}, CUT)])
def test_resumes_across_commits_only_if_the_file_is_the_same(hub, user, files, offset):
    user.interrupt()
    hub.publish(files)
    user.succeeds()
    assert user.cached() == files
    assert hub.offsets(WEIGHTS) == [0, offset]
    assert not user.parts()


@pytest.mark.parametrize(
    ("content", "offsets"),
    [
        pytest.param(bytes(CUT), [CUT, 0], id="spoilt"),
        pytest.param(WHOLE[WEIGHTS] + b"more", [0], id="too long"),
        pytest.param(WHOLE[WEIGHTS], [], id="complete"),
    ],
)
def test_checks_the_part_that_it_finds(hub, user, content, offsets):
    user.interrupt()
    user.parts()[0].write_bytes(content)
    hub.requests.clear()
    user.succeeds()
    assert user.cached() == WHOLE
    assert hub.offsets(WEIGHTS) == offsets


@pytest.mark.parametrize("limit", [10, CUT])
def test_resumes_after_a_full_disk(user, limit):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

    # Python ignores SIGXFSZ. A child that inherits this sees its write fail, as on a full disk.
    assert "make room" in user.fails(preexec_fn=limit_file_size, restore_signals=False)
    assert WEIGHTS not in user.cached()
    user.succeeds()
    assert user.cached() == WHOLE


# Wrong bytes


@pytest.mark.parametrize("redirects", [True, False])
def test_discards_a_file_with_the_wrong_checksum(hub, user, redirects):
    hub.redirects = redirects
    hub.faults[WEIGHTS] = [Fault(body=UPDATED[WEIGHTS])]
    assert "SHA-256" in user.fails()
    assert user.cached() == SMALL
    assert not user.parts()


@pytest.mark.parametrize("remainder", [0, 55, 56, 63])
def test_checksums_at_the_edges_of_a_block(hub, user, remainder):
    data = bytes(range(64 + remainder))
    hub.publish({"any.gguf": data})
    finish(user.start(), 1)  # it arrives, but is no model
    assert user.cached() == {"any.gguf": data}


@pytest.mark.parametrize("faults", [[Fault(body=bytes(CUT))], [Fault(cut=9), Fault(shift=-1)]])
def test_refuses_bytes_that_it_did_not_ask_for(hub, user, faults):
    hub.faults["config.json"] = list(faults)
    assert "not asked for" in user.fails()
    assert not user.cached()


@pytest.mark.parametrize("listing", [b"<html>Log in</html>", b"[]", as_json({"sha": "../../x", "siblings": []})])
def test_refuses_a_reply_that_is_not_the_hubs(hub, user, listing):
    hub.listing = listing
    assert "check HF_ENDPOINT" in user.fails()
    assert not user.folder.exists()


@pytest.mark.parametrize("endless", [True, False])
def test_refuses_bad_redirects(hub, user, tmp_path, endless):
    (tmp_path / "local").write_bytes(SMALL["config.json"])
    hub.location = "config.json" if endless else (tmp_path / "local").as_uri()
    assert "redirects" in user.fails()
    assert not user.cached()


# Names


@pytest.mark.parametrize(
    "name", ["", "acme", "acme/", "/tiny", "../tiny", "acme/..", "acme/ti ny", f"{REPO}/../x.gguf", f"{REPO}/x.bin"]
)
def test_refuses_a_malformed_name(hub, user, name):
    assert "hf:owner/name" in user.fails("info", f"hf:{name}")
    assert not hub.requests


@pytest.mark.parametrize("name", ["../../../../escaped.gguf", "a//escaped.gguf", "\x1b[2Jescaped.gguf"])
@pytest.mark.parametrize("indexed", [True, False])
def test_names_from_the_hub_stay_in_the_cache(hub, user, tmp_path, name, indexed):
    hub.publish({name: b"data"} | ({INDEX: as_json({"weight_map": {"tensor": name}})} if indexed else {}))
    assert "\x1b" not in user.fails()
    assert not any("escaped" in request.path for request in hub.requests)
    assert not list(tmp_path.rglob("*escaped*"))


# Access


def test_the_token_goes_to_the_hub_alone(hub, user):
    user.env |= {"HF_TOKEN": "hf_example\n", "HF_ENDPOINT": hub.url() + "/"}
    user.succeeds()
    assert {(r.host, r.authorization) for r in hub.requests} == {("hub", "Bearer hf_example"), ("cdn", None)}


@pytest.fixture
def login(hub, user, tmp_path):
    """Someone who ran `hf auth login` and uses no mirror. Their proxy is the mock, which answers as the real hub."""
    certificate, key = tmp_path / "certificate", tmp_path / "key"
    request = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=huggingface.co"
    subprocess.run([*request.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True)
    user.env |= hub.stand_in(certificate, key) | {"HF_ENDPOINT": ""}
    (tmp_path / "hf").mkdir()
    (tmp_path / "hf/token").write_text("hf_saved\r\n")
    (tmp_path / "elsewhere").write_text("hf_moved")


@pytest.mark.parametrize(
    ("settings", "sent"),
    [
        ({}, "Bearer hf_saved"),
        ({"HF_TOKEN": "hf_given"}, "Bearer hf_given"),
        ({"HF_TOKEN_PATH": "~/elsewhere"}, "Bearer hf_moved"),
        ({"HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}, None),
    ],
)
def test_the_saved_token(hub, user, login, settings, sent):
    user.env |= settings
    user.succeeds()
    assert {r.authorization for r in hub.requests} == {sent}


def test_a_mirror_does_not_get_the_saved_token(hub, user, login):
    user.env["HF_ENDPOINT"] = hub.url()
    user.succeeds()
    assert {r.authorization for r in hub.requests} == {None}


def test_an_expired_login_keeps_nobody_from_a_public_model(hub, user, login):
    hub.refusal = 401
    message = user.fails()
    assert "log in again" in message and "hf_saved" not in message
    hub.refusal, hub.expired = None, "Bearer hf_saved"
    user.succeeds()
    assert user.cached() == WHOLE


def test_refuses_a_token_of_two_lines(hub, user):
    user.env["HF_TOKEN"] = "hf_example\r\nsecond: line"
    assert "HF_TOKEN is not a token" in user.fails()
    assert not hub.requests


@pytest.mark.parametrize(
    ("status", "token", "advice"),
    [
        (401, "", "set HF_TOKEN"),
        (401, "hf_example", "refused HF_TOKEN"),
        (403, "hf_example", "accept the model's terms"),
        (404, "", "check the name"),
    ],
)
def test_explains_a_refusal(hub, user, status, token, advice):
    hub.refusal, user.env["HF_TOKEN"] = status, token
    message = user.fails()
    assert advice in message and f"HTTP {status}" in message and "hf_example" not in message
    assert len(hub.requests) == 1
    assert not user.folder.exists()


def test_without_a_network_offers_a_shape(hub, user):
    hub.close()
    message = user.fails()
    assert "no network" in message and OFFLINE_ADVICE in message


def test_offline_mode_reads_the_cache_and_asks_nothing(hub, user):
    user.succeeds("tokenize", MODEL, "-p", "hi")
    hub.requests.clear()
    user.env["HF_HUB_OFFLINE"] = "Yes"
    user.succeeds("tokenize", MODEL, "-p", "hi")
    message = user.fails()
    assert "HF_HUB_OFFLINE" in message and OFFLINE_ADVICE in message
    assert not hub.requests


def test_a_long_message_keeps_its_way_out(user, tmp_path):
    user.env["HF_HOME"] = str(tmp_path / ("é" * 500))  # too long a name for a folder
    assert user.fails().endswith("set HF_HOME to another folder")


def test_draws_a_bar_on_a_terminal(user):
    screen, terminal = pty.openpty()
    with open(screen, "rb", buffering=0) as reader, open(terminal, "wb"):
        finish(user.start(stderr=terminal), 0)
        shown = reader.readline().decode()
    assert "\rmodel.safetensors" in shown
    assert "[--------------------] 0.0/1.1 MB" in shown
    assert "[####################] 1.1/1.1 MB" in shown


def test_the_weights_of_an_unknown_architecture_are_not_fetched(user, hub):
    hub.publish(WHOLE | {"config.json": as_json(CONFIG | {"model_type": "olmo"})})
    assert "olmo" in user.fails()
    assert WEIGHTS not in user.cached()
