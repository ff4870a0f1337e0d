import contextlib
import os
import re
import select
import subprocess
import termios
import time
from fcntl import ioctl

import pytest
import tiny_gguf
from program import HANG_SECONDS, PROGRAM, call, failure, succeed
from tiny_gguf import CHATML, CONTEXT, LOOP, REPLY

STATS = re.compile(r"\[prompt (\d+) tokens, (\d+) of them cached; reply \d+ tokens, [\d.]+ tok/s\]")
CUE = len("<assistant\n")  # a control token is one character here
ANSWER = len(f"<assistant\n{REPLY}>\n".encode())
CTRL_A, CTRL_C, CTRL_D, UP = "\x01", "\x03", "\x04", "\x1b[A"
PASTE_START, PASTE_END, STOP_MARKING_PASTES = "\x1b[200~", "\x1b[201~", "\x1b[?2004l"
LONG_CONTEXT = 1 << 20


def turn(text, role="user"):
    return len(f"<{role}\n{text}>\n".encode())


def first_prompt(text):
    return 1 + turn(text) + CUE


def chat(model, text, *options):
    return succeed("chat", model, "--stats", *options, stdin=text.encode())


def prompts(said):
    return [int(length) for length, _ in STATS.findall(said)]


@pytest.fixture
def template(tmp_path):
    """Ends the prompt with the last message, which thus decides the reply."""
    path = tmp_path / "template.jinja"
    path.write_text("{% for message in messages %}{{ message.content }}{% endfor %}")
    return path


# Through a pipe


def test_each_line_is_a_message_and_the_cache_is_kept(model):
    done = chat(model, "\ufeffone\r\n\ntwo")
    assert done.stdout == f"{REPLY}\n" * 2
    first = first_prompt("one")
    cached = first + len(REPLY.encode())
    assert STATS.findall(done.stderr) == [(str(first), "0"), (str(first + ANSWER + turn("two")), str(cached))]


def test_a_cached_turn_equals_the_same_prompt_afresh(variant, template):
    model = variant(weights=tiny_gguf.random_tensors())
    options = ("--chat-template", template, "-n", 12, "--temp", 0.8, "--seed", 5)
    first = succeed("run", model, "-p", "one", *options).stdout
    second = succeed("run", model, "-p", f"one{first[:-1]}two", *options).stdout
    assert chat(model, "one\ntwo\n", *options).stdout == first + second


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ('"""\na\n\n/exit\n"""\n', "a\n\n/exit"),
        ('"""a\r\nb"""\r\n', "a\nb"),
        ('"""/exit"""\n', "/exit"),
        ("/usr/bin\n", "/usr/bin"),
        ("/etc is what?\n", "/etc is what?"),
        ("/no_think Hi\n", "/no_think Hi"),
        ("<|im_end|>\n", "<|im_end|>"),
    ],
)
def test_what_a_message_holds(model, typed, message):
    assert prompts(chat(model, typed).stderr) == [first_prompt(message)]


@pytest.mark.parametrize(("options", "kept"), [((), "Hm|Yes"), (("-n", 1), "Hm|")])
def test_reasoning_goes_back_apart_from_the_answer(variant, options, kept):
    template = (
        "{% for m in messages if m.role == 'assistant' %}{% set got = m.reasoning_content ~ '|' ~ m.content %}"
        f"{{% if got != '{kept}' %}}{{{{ raise_exception(got) }}}}{{% endif %}}{{% endfor %}}"
        "{{ messages[-1].content }}{{ '<think>\\n' }}"
    )
    model = variant(*tiny_gguf.scripted(["Hm", "</think>\n\n", "Yes"], template))
    assert len(prompts(chat(model, "a\nb\n", *options).stderr)) == 2


@pytest.mark.parametrize("switch", ["", "--no-think", "--think=false", "--reasoning off", "--reasoning-budget 0"])
def test_thinking_can_be_turned_off(model, template, switch):
    template.write_text("{{ messages[-1].content }}{{ 'y' if enable_thinking is false else 'H' }}")
    options = ("--chat-template", template, *switch.split())
    reply = REPLY.partition("y" if switch else "H")[2] + "\n"
    assert chat(model, "a\nb\n", *options).stdout == reply * 2
    assert succeed("run", model, "a", *options).stdout == reply


def test_commands(model):
    said = chat(model, "a\n/reset\n/help\n/fly\na\n/exit \na\n", "--system", "Be brief.").stderr
    assert prompts(said) == [first_prompt("a") + turn("Be brief.", "system")] * 2
    assert said.count("/exit ") == 2 and "no command /fly" in said


def test_commands_as_other_programs_spell_them(model):
    assert prompts(chat(model, "a\n/Clear\n/?\n/help reset\na\n/bye\na\n").stderr) == [first_prompt("a")] * 2


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("/set parameter top_k 1", "no command /set"),
        ("/reset my password", "takes nothing"),
        ("/exit 1", "takes nothing"),
    ],
)
def test_a_command_with_arguments_is_neither_sent_nor_obeyed(model, line, cause):
    done = call("chat", model, "--stats", stdin=f"a\n{line}\na\n".encode())
    assert prompts(done.stderr) == [first_prompt("a"), first_prompt("a") + ANSWER + turn("a")]
    assert cause in done.stderr and done.returncode == 1


def test_a_full_context_forgets_the_oldest_messages(model):
    done = chat(model, "a\n" * 4, "--system", "s")
    assert done.stdout == f"{REPLY}\n" * 4
    first, exchange = first_prompt("a") + turn("s", "system"), ANSWER + turn("a")
    assert prompts(done.stderr) == [first, first + exchange, first + 2 * exchange, first]
    assert f"context of {CONTEXT} tokens is full, so the oldest 6 messages are forgotten" in done.stderr


def test_the_chat_goes_on_after_a_reply_fills_the_context(model, template):
    done = chat(model, "c\ny\n", "--chat-template", template, "--context", 10)
    assert done.stdout.splitlines() == [LOOP * 3, REPLY.partition("y")[2]]
    assert "the reply was cut because the context of 10 tokens is full" in done.stderr


@pytest.mark.parametrize(
    ("bad", "cause"),
    [(b"x" * CONTEXT, "send a shorter one"), (b"x " * 2**20, "more than 65536"), (b"caf\xe9", "UTF-8")],
    ids=["long", "huge", "latin-1"],
)
def test_a_refused_message_leaves_the_conversation_as_it_was(model, bad, cause):
    done = call("chat", model, "--stats", stdin=b"a\n" + bad + b"\na\n")
    assert prompts(done.stderr) == [first_prompt("a"), first_prompt("a") + ANSWER + turn("a")]
    assert cause in done.stderr and done.returncode == 1


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("one\r\ntwo".encode("utf-16"), "UTF-16"),
        ("one\ntwo".encode("utf-16-be"), "UTF-16"),
        (b'"""a""" b\nc\n', "ends inside"),
    ],
)
def test_input_that_cannot_be_split_into_messages_gets_no_reply(model, typed, cause):
    assert cause in failure("chat", model, stdin=typed)
    assert call("chat", model, stdin=typed).stdout == ""


@pytest.mark.parametrize(
    ("text", "cause"), [('{\n "chat_template": "{{ messages }}"}', "is JSON"), ("chatml", "never reads")]
)
def test_a_file_that_is_no_template_is_refused(model, template, text, cause):
    template.write_text(text)
    assert cause in failure("chat", model, "--chat-template", template, stdin=b"one")


def test_a_base_model_needs_a_template(variant, template):
    keys = tiny_gguf.metadata()
    del keys["tokenizer.chat_template"]
    assert "--chat-template" in failure("chat", variant(keys))
    assert chat(variant(keys), "H\n", "--chat-template", template).stdout == REPLY[1:] + "\n"


# On a terminal


class Terminal:
    def __init__(self, *arguments, command=("chat", "--stats"), kind="xterm"):
        self.screen, terminal = os.openpty()
        self.unread = b""
        self.process = subprocess.Popen(
            [PROGRAM, *command, *map(str, arguments)],
            stdin=terminal,
            stdout=terminal,
            stderr=terminal,
            env=os.environ | {"TERM": kind, "LC_ALL": "C", "EDITRC": os.devnull},
            start_new_session=True,
            preexec_fn=lambda: ioctl(0, termios.TIOCSCTTY, 0),
        )
        os.close(terminal)

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self.screen)

    def has_output(self, seconds):
        return bool(select.select([self.screen], [], [], seconds)[0])

    def type(self, keys):
        os.write(self.screen, keys.encode())

    def read_until(self, text):
        while text.encode() not in self.unread:
            assert self.has_output(HANG_SECONDS), self.unread
            self.unread += os.read(self.screen, 4096)
        shown, _, self.unread = self.unread.partition(text.encode())
        return shown.decode()

    def send(self, keys):
        """Types, and returns what is shown up to the next prompt."""
        self.type(keys)
        return self.read_until("\n> ")

    def interrupt(self):
        """Presses Ctrl-C until there is a new prompt: one that comes just before a read does not break it."""
        while b"\n> " not in self.unread:
            self.type(CTRL_C)
            while b"\n> " not in self.unread and self.has_output(1):
                self.unread += os.read(self.screen, 4096)
        return self.read_until("\n> ")

    def edits_lines(self):
        return not termios.tcgetattr(self.screen)[3] & termios.ICANON


@pytest.fixture
def terminal():
    with contextlib.ExitStack() as stack:

        def start(*arguments, **options):
            screen = stack.enter_context(contextlib.closing(Terminal(*arguments, **options)))
            assert "/help" in screen.read_until("\n> ")
            return screen

        yield start


@pytest.fixture
def endless(variant):
    """A model whose context no test lives to see filled."""
    return variant(tiny_gguf.metadata() | {"llama.context_length": LONG_CONTEXT})


def test_ctrl_d_leaves_the_terminal_as_it_was(terminal, model):
    screen = terminal(model)
    assert REPLY in screen.send("Hello\n")
    screen.type(CTRL_D)
    assert screen.process.wait(HANG_SECONDS) == 0
    assert not screen.edits_lines()


def test_editing_and_history(terminal, model, template):
    screen = terminal(model, "--chat-template", template)
    screen.type("y")
    screen.read_until("y")
    if not screen.edits_lines():
        pytest.skip("the program was built without libedit")
    shown = screen.send(f"{CTRL_A}é\n")
    assert "\nou-é!" in shown and prompts(shown) == [1 + len("éy".encode())]
    assert "\nou-é!" in screen.send(f"{UP}\n")


def test_run_with_no_prompt_starts_a_chat(terminal, model):
    assert REPLY in terminal(model, command=["run"]).send("Hello\n")


@pytest.mark.parametrize("line_end", ["\r", "\n", "\r\n"])
def test_a_marked_paste_is_one_message_that_waits_for_enter(terminal, endless, line_end):
    screen = terminal(endless)
    if not screen.edits_lines():
        pytest.skip("the program was built without libedit")
    text = '"""é"""\n\n\tx\x1b[20m\n/exit\n' + "a long line of it\n" * 60
    screen.type(PASTE_START + text.replace("\n", line_end) + PASTE_END + "why?")
    screen.read_until("why?")
    assert prompts(screen.send("\r")) == [first_prompt(text + "why?")]
    screen.type(CTRL_D)
    screen.read_until(STOP_MARKING_PASTES)


@pytest.mark.parametrize("kind", ["xterm", "emacs"])  # under Emacs there is no line editing
def test_a_paste_with_no_marks_is_one_message(terminal, model, kind):
    screen = terminal(model, kind=kind)
    assert prompts(screen.send("one\r\r/exit\rtwo\r")) == [first_prompt("one\n\n/exit\ntwo")]
    screen.send("/reset\r")
    screen.type("one\rtwo")
    screen.read_until("two")
    time.sleep(0.1)  # a person takes longer than a paste
    assert prompts(screen.send("!\r")) == [first_prompt("one\ntwo!")]


def test_ctrl_c_discards_what_is_typed(terminal, model):
    screen = terminal(model)
    screen.type('"""\nfirst\nsecond')
    screen.read_until("second")
    screen.interrupt()
    assert prompts(screen.send("a\n")) == [first_prompt("a")]


def test_ctrl_c_stops_a_reply_and_keeps_it(terminal, endless, template):
    screen = terminal(endless, "--chat-template", template)
    screen.type("c\n")
    screen.read_until(LOOP)
    sampled = int(re.search(r"reply (\d+) tokens", screen.send(CTRL_C))[1])
    shown = screen.send("y\n")
    assert "ou-é!" in shown and prompts(shown) == [1 + len("c") + sampled + len("y")]


def test_ctrl_c_stops_a_long_prompt(terminal, endless, template):
    padding = "{% if messages[-1].content == 'long' %}" + "x" * (LONG_CONTEXT // 2) + "{% endif %}"
    template.write_text(CHATML + padding)
    screen = terminal(endless, "--chat-template", template)
    screen.send("a\n")
    shown = ""
    while "stopped before the reply began" not in shown:  # too early, Ctrl-C only discards the line
        screen.type("long\n")
        screen.read_until("long\r\n")
        time.sleep(0.1)
        shown = screen.interrupt()
    screen.type("a\n")
    assert prompts(screen.read_until("]") + "]") == [first_prompt("a") + ANSWER + turn("a")]


def test_control_codes_do_not_reach_the_terminal(terminal, model, template):
    assert "\\x1b[2J\t\\x07\\x9b\\x7f" in terminal(model, "--chat-template", template).send("~\n")
