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


@pytest.mark.parametrize(
    ("arguments", "piped", "meant"),
    [
        (["one two"], b"", "one two"),
        (["one", "two"], b"", "one two"),
        (["--", "-one"], b"", "-one"),
        ([], b"one\n", "one\n"),
        (["-"], b"one", "one"),
        (["two"], b"one", "one\n\ntwo"),
        (["two"], b"one\n", "one\n\ntwo"),
        (["two", "-f", "-"], b"", "two"),
        (["-p", "two"], b"one", "two"),
    ],
)
def test_where_a_prompt_comes_from(model, arguments, piped, meant):
    assert succeed("tokenize", model, "--no-bos", *arguments, stdin=piped).stdout.split() == [*map(str, meant.encode())]
    said = succeed("run", model, "--raw", "-n", 1, *arguments, stdin=piped).stderr
    assert int(SPEED_LINE.search(said)[1]) == 1 + len(meant)


def test_other_programs_spellings(variant):
    model = variant(weights=tiny_gguf.random_tensors())
    ours = "--raw --threads 1 --context 40 --batch 4 --temp 2 --top-k 9 --seed 3 --quant q8_0 --stop zz"
    theirs = "-no-cnv -t 1 -c 40 -b 4 --temperature=2 --top_k 9 -s 3 --quant Q8_0 -r zz -n -1"
    reply = succeed("run", model, "-p", "a", *ours.split()).stdout
    assert succeed("run", "a", "-m", model, *theirs.split()).stdout == reply
    assert succeed("run", model, "a", *theirs.replace("-s 3", "-s 4").split()).stdout != reply
    assert prompt_length(model, "a", "-sys", "b", "--ctx-size", 0) == prompt_length(model, "a", "--system", "b")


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


def test_a_seed_of_minus_one_is_any_and_is_reported(model):
    runs = [succeed("run", model, *HOT, "--seed", -1) for _ in range(2)]
    seeds = [re.search(r"the seed is (\d+);", done.stderr)[1] for done in runs]
    assert seeds[0] != seeds[1] and succeed("run", model, *HOT, "--seed", seeds[0]).stdout == runs[0].stdout


def test_sampling_defaults_come_from_the_models_files(variant):
    def replies(keys, *options):
        model = variant(tiny_gguf.metadata() | {f"general.sampling.{key}": value for key, value in keys.items()})
        reply = succeed("run", model, "-p", "a", "-n", 24, *options).stdout
        assert succeed("chat", model, "-n", 24, *options, stdin=b"a").stdout == reply
        return reply

    files = {"temp": 40.0, "top_k": 30, "penalty_present": 2.0}
    assert replies(files) == replies({}, "--temp", 40, "--top-k", 30, "--presence-penalty", 2) != replies({})
    assert replies(files, "--top-k", 0, "--presence-penalty", 0) == replies({}, "--temp", 40) != replies(files)
    assert replies(files, "--temp", 0) == REPLY + "\n"


def test_a_repeat_penalty_breaks_a_loop_unless_greedy_is_asked_for(variant):
    model = variant(tiny_gguf.metadata() | {"general.sampling.penalty_repeat": 100.0})

    def reply(*options):
        return succeed("run", model, "--raw", "-p", "c", "-n", 6, *options).stdout

    assert reply("--temp", 0) == reply("--repeat-penalty", 1) == reply("--repeat-window", 1) == LOOP * 2 + "\n"
    assert reply("--temp", 0, "--repeat-penalty", 100) == reply() != LOOP * 2 + "\n"


def test_a_token_that_the_models_files_suppress_is_never_sampled(variant):
    model = variant(tiny_gguf.metadata() | {"tokenizer.ggml.suppress_tokens": [ord("b"), 10**6]})
    for temperature in (0, 1):
        reply = succeed("run", model, "--raw", "-p", "c", "-n", 12, "--temp", temperature).stdout
        assert reply.startswith("a") and "b" not in reply


def test_the_date_can_be_pinned(model, tmp_path):
    template = tmp_path / "template.jinja"
    template.write_text("{{ messages[0].content }}{{ strftime_now('%B') }}")
    options = (model, "-p", "", "--chat-template", template, "--date")
    assert prompt_length(*options, "2024-05-01") == 1 + len("May")
    assert prompt_length(*options, "2024-09-01") == 1 + len("September")
    assert "--date" in failure("run", *options, "2024-02-30")


@pytest.mark.parametrize("options", [(), ("--raw",), ("--context", 100)])
def test_a_huge_prompt_is_refused_without_being_counted(model, options):
    assert "more than 65536 tokens" in failure("run", model, "-f", "-", *options, stdin=b"a b " * 2**20)


def test_a_long_prompt_is_counted_against_the_models_own_limit(variant):
    model = variant(tiny_gguf.metadata() | {"llama.context_length": 70000})
    assert "more than 70000 tokens" in failure("run", model, "-f", "-", stdin=b"a b " * 20000)


def test_a_stop_spares_the_reasoning_which_is_shown_as_written(variant):
    model = variant(*tiny_gguf.scripted([["<think>"], "\na.b\n", ["</think>"], "\n\nYes.", "No"]))
    assert succeed("run", model, "-p", "a", "--stop", ".").stdout == "<think>\na.b\n</think>\n\nYes\n"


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
