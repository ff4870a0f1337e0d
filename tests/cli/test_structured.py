"""--json-schema, --json, --regex and --choice, in `run` and `chat`."""

import json
import re

import pytest
import tiny_gguf
from program import bad_usage, call, failure, succeed

SCHEMA = {
    "type": "object",
    "properties": {"city": {"enum": ["Zürich", "東京"]}, "large": {"type": "boolean"}},
    "required": ["city", "large"],
    "additionalProperties": False,
}
HOT = ("--temp", 50, "-n", 100)  # so that the model has next to no say


@pytest.fixture(scope="module")
def answer(model):
    return succeed("run", model, "a", "--json-schema", json.dumps(SCHEMA), *HOT).stdout


def test_an_inline_schema(answer):
    value = json.loads(answer)
    assert list(value) == ["city", "large"] and value["city"] in ("Zürich", "東京") and isinstance(value["large"], bool)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_schema_in_a_file_however_it_was_saved(model, answer, tmp_path, encoding):
    text = json.dumps(SCHEMA, indent="\t", ensure_ascii=False).replace("\n", "\r\n") + "\r\n"
    (tmp_path / "{a}.json").write_bytes(text.encode(encoding))
    assert succeed("run", model, "a", "-j", "{a}.json", *HOT, cwd=tmp_path).stdout == answer


@pytest.mark.parametrize(
    ("options", "pattern"),
    [
        (["--regex", r"[0-9]{3}-[a-f]{2}"], r"[0-9]{3}-[a-f]{2}"),
        (["--choice", 'say "é"', "--choice", "a|b"], r'say "é"|a\|b'),
        (["--format", '{"type": "null"}'], "null"),
    ],
)
def test_every_answer_has_the_form(model, options, pattern):
    answers = succeed("chat", model, *options, *HOT, stdin=b"a\nb\n").stdout.splitlines()
    answers += succeed("run", model, "a", "--raw", *options, *HOT).stdout.splitlines()
    assert len(answers) == 3 and all(re.fullmatch(pattern, answer) for answer in answers)


@pytest.mark.parametrize("options", [["--json"], ["--format", "json"]])
def test_any_object(variant, options):
    model = variant(*tiny_gguf.scripted(['{"a":', " 1}"]))
    assert succeed("run", model, "a", *options).stdout == '{"a": 1}\n'


def test_reasoning_stays_out_of_the_answer(variant):
    model = variant(*tiny_gguf.scripted(["Hm", "</think>", "Yes"], "{{ messages[-1].content }}{{ '<think>\\n' }}"))
    done = succeed("run", model, "a", "--choice", "Yes", "--choice", "No")
    assert done.stdout == "Yes\n" and done.stderr.startswith("Hm\n")


@pytest.mark.parametrize("command", [("run", "-p", "a"), ("chat",)])
@pytest.mark.parametrize("cut", [("-n", 2), ("--stop", "c")])
def test_an_answer_that_is_cut_short_is_a_failure(model, command, cut):
    done = call(*command, model, "--regex", "abcd", *cut, stdin=b"a\n")
    assert (done.returncode, done.stdout) == (1, "ab\n") and "was cut" in done.stderr


def test_a_bad_form_is_refused_with_its_origin(model, tmp_path):
    path = tmp_path / "schema.json"
    assert "check the path given to --json-schema" in failure("run", model, "a", "-j", path)
    path.write_text('{"type": "object",}')
    for options, origin in [(["-j", path], path), (["-j", "{"], "--json-schema"), (["--regex", "("], "--regex")]:
        done = call("chat", model, *options)
        assert done.returncode == 1 and done.stderr.startswith(f"lockstep: {origin}: ")
    assert "only one of" in bad_usage("run", model, "a", "--json", "--regex", "a")
