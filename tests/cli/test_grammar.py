"""Where a grammar starts in each kind of reply. The models say what they are scripted to, unless it is forbidden."""

import pytest
import tiny_gguf
from program import succeed
from test_harmony import CHANNEL, END, MARKERS, MESSAGE, RETURN, START, TEMPLATE

KNOWS_TAGS = "{# </think> #}" + tiny_gguf.CHATML


def reply(model, choice="Yes"):
    """Whether it had the thought, and its answer."""
    done = succeed("run", model, "-p", "Hi", "--temp", 0, "-n", 40, "--choice", choice)
    return "Hm." in done.stderr, done.stdout.rstrip("\n")


@pytest.mark.parametrize("tag", [str, lambda spelling: [spelling]], ids=["text", "control"])
def test_reasoning_is_free(variant, tag):
    model = variant(*tiny_gguf.scripted([tag("<think>"), "Hm.", tag("</think>"), "No"], KNOWS_TAGS))
    assert reply(model) == (True, "Yes")


def test_reasoning_that_the_prompt_opens_is_free(variant):
    template = tiny_gguf.CHATML.replace("assistant\n", "assistant\n<think>\n")
    assert reply(variant(*tiny_gguf.scripted(["Hm.", "</think>", "No"], template))) == (True, "Yes")


def test_reasoning_stays_off(variant):
    template = tiny_gguf.CHATML.replace("assistant\n", "assistant\n<think>\n\n</think>\n\n")
    assert reply(variant(*tiny_gguf.scripted(["<think>", "Hm.", "</think>"], template))) == (False, "Yes")


def test_a_model_that_knows_no_tags_cannot_escape_by_them(variant):
    assert reply(variant(*tiny_gguf.scripted(["<th", "ink>Hm."], tiny_gguf.CHATML))) == (False, "Yes")


def test_harmony_is_constrained_in_its_final_channel(variant):
    pieces = [CHANNEL, "analysis", MESSAGE, "Hm.", END, START, "assistant", CHANNEL, "final", MESSAGE, "No", RETURN]
    model = variant(*tiny_gguf.scripted([*pieces, *MARKERS], TEMPLATE))
    assert reply(model) == (True, "Yes")


@pytest.mark.parametrize("choice", ["a", " a"])
def test_the_space_that_sentencepiece_drops_is_not_counted(variant, choice):
    model = variant(tiny_gguf.sentencepiece_metadata(), tiny_gguf.tensors([(ord("i"), ord(" ")), (ord(" "), ord("a"))]))
    assert reply(model, choice) == (False, choice)
