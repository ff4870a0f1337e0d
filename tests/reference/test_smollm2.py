"""A real model against transformers in f32. Both programs download it the first time."""

from pydoc_data.topics import topics

import numpy as np
import pytest
import torch
from comparison import FLOAT_TOLERANCE, POSITIONS, errors, lockstep, our_logits, summary, their_logits
from transformers import AutoModelForCausalLM, AutoTokenizer

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
MODEL = f"hf:{NAME}"
QUESTION = "What is the capital of France?"
PERPLEXITY_TOLERANCE = 0.002
REPLY_TOKENS = 48


@pytest.fixture(scope="module")
def tokenizer():
    return AutoTokenizer.from_pretrained(NAME)


@pytest.fixture(scope="module")
def reference():
    return AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32)


@pytest.fixture(scope="module")
def ids(tokenizer):
    """Prose from Python's own help on exceptions."""
    encoded = tokenizer.encode(" ".join(topics["exceptions"].split()))
    assert len(encoded) >= POSITIONS
    return encoded[:POSITIONS]


@pytest.fixture(scope="module")
def logits(reference, ids):
    return our_logits(MODEL, ids), their_logits(reference, ids)


def perplexity(rows, ids):
    return np.exp(torch.nn.functional.cross_entropy(torch.from_numpy(rows[:-1]), torch.tensor(ids[1:])).item())


def test_answers_a_question_at_q8_0(report):
    reply = lockstep("run", MODEL, "--quant", "q8_0", "-p", QUESTION, "-n", REPLY_TOKENS)
    report(f"SmolLM2 at q8_0: {reply.strip()!r}")
    assert "Paris" in reply


def test_logits(logits, report):
    each = errors(*logits)
    report(f"SmolLM2 logits: {summary(each)}")
    assert each.max() <= FLOAT_TOLERANCE


def test_perplexity(logits, ids, report):
    got, want = (perplexity(rows, ids) for rows in logits)
    report(f"SmolLM2 perplexity: {got:.4f} against {want:.4f}, {got / want - 1:+.4%}")
    assert got == pytest.approx(want, rel=PERPLEXITY_TOLERANCE)


@pytest.mark.parametrize(
    ("system", "question"), [(None, QUESTION), ("You are a patient teacher.", "Why is the sky blue?")]
)
def test_greedy_reply(reference, tokenizer, system, question):
    messages = [{"role": "system", "content": system}] if system else []
    messages.append({"role": "user", "content": question})
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=True, return_tensors="pt")
    tokens = reference.generate(**prompt, do_sample=False, max_new_tokens=REPLY_TOKENS)
    want = tokenizer.decode(tokens[0, prompt["input_ids"].shape[1] :], skip_special_tokens=True)
    options = ("--system", system) if system else ()
    assert lockstep("run", MODEL, "-p", question, "-n", REPLY_TOKENS, *options) == want + "\n"
