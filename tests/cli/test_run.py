import os
import re
import tty

import pytest
import tiny_gguf
from program import device_names, failure, succeed
from tiny_gguf import ESCAPES, LOOP, REPLY

SPEED_LINE = re.compile(r"\[\S+: prompt (\d+) tokens, [\d.]+ tok/s; reply (\d+) tokens, [\d.]+ tok/s\]\n")
HOT = ("--raw", "-p", "a", "-n", 24, "--temp", 40)


def prompt_length(*arguments):
    return int(SPEED_LINE.search(succeed("run", *arguments, "-n", 1).stderr)[1])


def test_reply_and_speed_line(model):
    done = succeed("run", model, "-p", "Hello")
    assert done.stdout == REPLY + "\n"
    assert int(SPEED_LINE.fullmatch(done.stderr)[2]) == len(REPLY.encode()) + 1


@pytest.mark.parametrize("quant", ["q8_0", "q4_0", "f16"])
def test_quant(model, quant):
    assert succeed("run", model, "-p", "Hello", "--quant", quant).stdout == REPLY + "\n"


def test_prompt_from_standard_input(model):
    assert succeed("run", model, "--raw", "-f", "-", stdin=b"Hi, y").stdout == REPLY.removeprefix("Hi, y") + "\n"


def test_system_message_is_one_more_turn(model):
    turn = len("system\nBe brief.\n") + 2
    assert prompt_length(model, "-p", "a", "--system", "Be brief.") == prompt_length(model, "-p", "a") + turn


def test_control_tokens_are_parsed_only_with_raw(model):
    assert prompt_length(model, "--raw", "-p", "<|im_start|>") == 2
    assert prompt_length(model, "-p", "<|im_start|>") == prompt_length(model, "-p", "x" * len("<|im_start|>"))


def test_a_base_model_continues_the_text(variant):
    keys = tiny_gguf.metadata()
    del keys["tokenizer.chat_template"]
    model = variant(keys)
    done = succeed("run", model, "-p", "Hi, y")
    assert done.stdout == REPLY.removeprefix("Hi, y") + "\n"
    assert "no chat template, so it continues the text" in done.stderr
    assert prompt_length(model, "-p", "<|im_start|>") == 1 + len("<|im_start|>")
    assert "--chat-template" in failure("run", model, "-p", "a", "--system", "Be brief.")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_a_prompt_and_a_template_saved_on_windows(model, tmp_path, encoding):
    """Both have their line ends read as newlines. A prompt keeps the last, and Jinja drops it."""
    prompt, template = tmp_path / "prompt.txt", tmp_path / "template.jinja"
    prompt.write_bytes("\ufeffé\r\n".encode(encoding))
    template.write_bytes("\ufeff{{ messages[0].content }}€\r\ny\r\n".encode(encoding))
    done = succeed("run", model, "-f", prompt, "--chat-template", template)
    assert done.stdout == REPLY.partition("y")[2] + "\n"
    assert int(SPEED_LINE.search(done.stderr)[1]) == 1 + len("é\n€\ny".encode())


def test_only_a_continuation_keeps_a_sentencepiece_space(variant):
    model = variant(tiny_gguf.sentencepiece_metadata())
    assert succeed("run", model, "--raw", "-p", "Hi,").stdout == " you-é!\n"
    assert succeed("run", model, "-p", "Hi,").stdout == succeed("chat", model, stdin=b"Hi,").stdout == "you-é!\n"


def test_a_bad_template_file_is_named(model, tmp_path):
    template = tmp_path / "template.jinja"
    arguments = ("run", model, "-p", "a", "--chat-template", template)
    assert "check the path given to --chat-template" in failure(*arguments)
    template.write_text("{{ unclosed")
    assert str(template) in failure(*arguments)


def test_empty_prompt_needs_a_bos_token(model, variant):
    assert prompt_length(model, "--raw", "-p", "") == 1
    without_bos = variant({**tiny_gguf.metadata(), "tokenizer.ggml.add_bos_token": False})
    assert "prompt is empty" in failure("run", without_bos, "--raw", "-p", "")


def test_the_earliest_stop_ends_the_reply(model):
    done = succeed("run", model, "-p", "a", "--stop", "é", "--stop", " you", "--stop", "Hi!")
    assert done.stdout == "Hi,\n"
    assert "cut" not in done.stderr


def test_reply_cut_by_n_is_said_so(model):
    done = succeed("run", model, "--raw", "-p", "c", "-n", 6)
    assert done.stdout == LOOP * 2 + "\n"
    assert "cut at -n 6" in done.stderr


@pytest.mark.parametrize(
    ("options", "capacity", "way_out"),
    [(("--context", 8), 8, "raise --context"), ((), tiny_gguf.CONTEXT, "shorten the prompt")],
)
def test_reply_cut_by_the_context_is_said_so(model, options, capacity, way_out):
    done = succeed("run", model, "--raw", "-p", "c", *options)
    assert done.stdout == (LOOP * capacity)[: capacity - 1] + "\n"
    assert f"context of {capacity} tokens is full; {way_out}" in done.stderr


def test_the_seed_alone_decides_a_sampled_reply(model):
    reply = succeed("run", model, *HOT).stdout
    assert succeed("run", model, *HOT, "--seed", 2**64 - 1).stdout != reply
    for device in device_names():
        assert succeed("run", model, *HOT, "--seed", 0, "--device", device, "--threads", 3).stdout == reply


@pytest.mark.parametrize("narrow", [("--top-k", 1), ("--top-p", 0.001), ("--min-p", 1)])
def test_a_narrow_filter_leaves_the_most_likely_token(model, narrow):
    assert succeed("run", model, *HOT, *narrow).stdout == "bca" * 8 + "\n"


def test_control_codes_reach_a_pipe_unchanged(model):
    assert succeed("run", model, "--raw", "-p", "~").stdout == ESCAPES + "\n"


def test_control_codes_do_not_reach_a_terminal(model):
    screen, terminal = os.openpty()
    with os.fdopen(screen, "rb") as shown, os.fdopen(terminal, "wb") as stdout:
        tty.setraw(terminal)
        succeed("run", model, "--raw", "-p", "~", stdout=stdout)
        assert shown.readline() == b"\\x1b[2J\t\\x07\\x9b\\x7f\n"


@pytest.mark.parametrize("data", [b"\xed\xa0\x80", b"\xe0\x80\x80", b"\xf0\x80\x80\x80", b"\xf4\x90\x80\x80"])
def test_surrogates_and_overlong_forms_are_not_utf8(model, data):
    assert "standard input is not UTF-8 at byte 1" in failure("run", model, "-f", "-", stdin=b"a" + data)
