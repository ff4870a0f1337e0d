"""Help, the version, and bad usage, which is found before any file is opened."""

import re
from pathlib import Path

import pytest
from program import TINY, bad_usage, failure, output

COMMANDS = [
    "run",
    "chat",
    "serve",
    "batch",
    "embed",
    "rerank",
    "pull",
    "list",
    "rm",
    "perplexity",
    "logits",
    "verify",
    "bench",
    "tokenize",
    "quantize",
    "info",
    "devices",
    "completion",
    "help",
]
DOCS = Path(__file__).parents[2] / "docs"


def test_help_lists_every_command():
    listed = output("--help").partition("Commands:\n")[2].partition("\n\n")[0]
    assert [line.split()[0] for line in listed.splitlines()] == COMMANDS
    assert output("-h") == output("help") == output("--help")


def test_version():
    assert re.fullmatch(r"lockstep \d+\.\d+\.\d+ \(numerics \d+\)\n", output("--version"))


@pytest.mark.parametrize("command", COMMANDS)
def test_command_help(command):
    text = output(command, "--help")
    assert text.startswith(f"Usage: lockstep {command}")
    assert max(map(len, text.splitlines())) <= 100
    assert output(command, "-h") == output("help", command) == text


@pytest.mark.parametrize("command", COMMANDS)
def test_every_option_is_documented(command):
    documented = set(
        re.findall(
            r"--[a-z-]+", "".join((DOCS / page).read_text() for page in ("cli.md", "server.md", "embeddings.md"))
        )
    )
    assert set(re.findall(r"--[a-z-]+", output(command, "--help"))) <= documented


def test_help_shows_defaults_and_not_the_values_given():
    assert "(default: 128)" in output("bench", "-n", 7, "--help")


def test_a_value_may_look_like_an_option(model):
    assert output("tokenize", model, "--no-bos", "-p", "-h").split() == ["45", "104"]


def test_a_value_may_follow_an_equals_sign(model):
    assert output("tokenize", model, "--no-bos", "--prompt==1").split() == ["61", "49"]


def test_two_dashes_end_the_options():
    assert "--help does not exist" in failure("info", "--", "--help")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "no command"),
        ("fly", "unknown command 'fly'"),
        ("--version now", "unexpected argument 'now'"),
        ("devices cpu", "unexpected argument 'cpu'"),
        ("info", "needs a MODEL"),
        ("info a b", "unexpected argument 'b'"),
        ("info m --quant q3", "q8_0|q4_0|f16|f32"),
        ("run m", "needs a prompt"),
        ("run m -p", "--prompt needs a value"),
        ("run m -p a -p b", "--prompt is given twice"),
        ("run m -p a -f b", "not both"),
        ("run m -p a --te 1", "no option '--te' (did you mean --temp?)"),
        ("run m a --treads=1", "no option '--treads' (did you mean --threads?)"),
        ("run m a --sede 1", "(did you mean --seed?)"),
        ("run m a -temp 1", "(did you mean --temp?)"),
        ("run m a --temprature 1", "(did you mean --temp?)"),
        ("run m a --context-length 1", "(did you mean --context?)"),
        ("run m a --colour", "no option '--colour'; see"),
        ("run m a -x", "no option '-x'; see"),
        ("run m a --" + "x" * 100, "x" * 100 + "'; see"),
        ("info m --temperature 1", "no option '--temperature'; see"),
        ("run m a --think=high", "unless you give --no-think"),
        ("run m a --raw --no-think", "--no-think needs the chat format"),
        ("run m a -ngl 99", "leave it out"),
        ("run m a --repeat-last-n 0", "--repeat-window"),
        ("run m a --temp 1 --temperature 1", "--temp is given twice"),
        ("run -m m -hf o/n a", "MODEL is given twice"),
        ("run m -p two words", "unexpected argument 'words'"),
        ("run m" + " word" * 64, "in quotes"),
        ("devices -m m", "no option '-m'"),
        ("caht", "(did you mean chat?)"),
        ("help quantise", "(did you mean quantize?)"),
        ("--verison", "(did you mean --version?)"),
        ("-m model.gguf", "'lockstep run -m ...'"),
        ("model.gguf", "'lockstep run model.gguf ...'"),
        ("run m -p a --raw=yes", "--raw takes no value"),
        ("run m -p a --raw --system s", "--system needs the chat format"),
        ("run m -p a --stop=", "--stop cannot be empty"),
        ("run m -p a" + " --stop x" * 65, "at most 64"),
        ("run m -p a --top-p 0", "above 0"),
        ("perplexity m", "needs -f"),
        ("perplexity m -f t --context 4", "from 5 to"),
        ("tokenize m", "needs a text"),
        ("logits m", "needs --ids or -f"),
        ("bench m -p 0 -n 0", "nothing to time"),
        ("verify --tokens 100", "--tokens needs a MODEL"),
        ("verify --quant q8_0", "--quant needs a MODEL"),
    ],
    ids=lambda text: text[:40],
)
def test_bad_usage(arguments, cause):
    assert cause in bad_usage(*arguments.split())


@pytest.mark.parametrize("value", ["", "0", "-1", "+1", " 1", "1 ", "1x", "1.0", "1e1", "0x1", "1025", str(2**64 + 1)])
def test_whole_numbers_are_strict(value):
    assert "--threads takes a whole number from 1 to 1024" in bad_usage("run", TINY, "-p", "a", "--threads", value)


@pytest.mark.parametrize("value", ["", ".", "-0.1", "1.01", "nan", "inf", "1e99", "0,5", " 1", "0.5x", "0x.8"])
def test_real_numbers_are_strict(value):
    assert "--min-p takes a number from 0 to 1" in bad_usage("run", TINY, "-p", "a", "--min-p", value)


def test_control_codes_in_an_argument_stay_on_one_line():
    assert r"'a\x0ab\x1b'" in bad_usage("a\nb\x1b")
