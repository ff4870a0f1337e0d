"""What Tab offers. tests/install presses it in each shell."""

import re

import pytest
from hub_user import MODEL
from mock_hub import REPO
from program import bad_usage, device_names, output
from test_usage import COMMANDS

FILES = ":files"


def offers(user, line):
    return [offer.partition("\t")[0] for offer in user.output("--complete", *line.split(" ")).splitlines()]


@pytest.mark.parametrize("command", COMMANDS)
def test_every_option_is_offered(user, command):
    assert offers(user, f"{command} -") == re.findall(r"(?m)^ +(?:-\S, )?(--\S+)", output(command, "--help"))


def test_what_is_offered_where(user):
    user.succeeds("pull", REPO)
    expected = {
        "": COMMANDS,
        "ru": ["run"],
        "help q": ["quantize"],
        "completion z": ["zsh"],
        "fly ": [],
        "run ": [MODEL, FILES],
        "run --raw --temp 1 ac": [REPO, FILES],
        "run -m hf:": [MODEL, FILES],
        "run m ": [],
        "run -m m ": [],
        "run m --top": ["--top-k", "--top-p"],
        "run m --quant q": ["q8_0", "q4_0"],
        "run m -dev ": device_names(),
        "run m -f ": [FILES],
        "run m -p -": [],
        "quantize m ": [FILES],
        "rm a ": [MODEL],
    }
    assert {line: offers(user, line) for line in expected} == expected


def test_an_unknown_shell():
    assert "bash|zsh|fish" in bad_usage("completion", "csh")
