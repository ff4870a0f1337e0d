"""Real models against transformers in f32. Both programs download them the first time."""

import copy
from pydoc_data.topics import topics

import gguf
import numpy as np
import pytest
import torch
from comparison import (
    FLOAT_TOLERANCE,
    GPT2,
    POSITIONS,
    SMOLLM2,
    errors,
    lockstep,
    our_logits,
    pretrained,
    summary,
    their_logits,
)

QUESTION = "What is the capital of France?"
PERPLEXITY_TOLERANCE = 0.002
REPLY_TOKENS = 48


@pytest.fixture(scope="module", params=[SMOLLM2, GPT2])
def name(request):
    return request.param


def prose(tokenizer):
    """From Python's own help on exceptions."""
    encoded = tokenizer.encode(" ".join(topics["exceptions"].split()))
    assert len(encoded) >= POSITIONS
    return encoded[:POSITIONS]


@pytest.fixture(scope="module")
def ids(name):
    return prose(pretrained(name)[0])


@pytest.fixture(scope="module")
def logits(name, ids):
    """Off the grid, which test_grid.py measures."""
    return our_logits(f"hf:{name}", ids, "--quant", "f32"), their_logits(pretrained(name)[1], ids)


def perplexity(rows, ids):
    return np.exp(torch.nn.functional.cross_entropy(torch.from_numpy(rows[:-1]), torch.tensor(ids[1:])).item())


def centred_errors(*logits):
    """GPT-2's logits share an offset of about -100, which would hide errors in what tells the tokens apart."""
    return errors(*(rows - rows.mean(axis=1, keepdims=True) for rows in logits))


def test_answers_a_question_at_q8_0(report):
    reply = lockstep("run", f"hf:{SMOLLM2}", "--quant", "q8_0", "-p", QUESTION, "-n", REPLY_TOKENS)
    report(f"SmolLM2 at q8_0: {reply.strip()!r}")
    assert "Paris" in reply


def test_logits(name, logits, report):
    each = errors(*logits)
    report(f"{name} logits: {summary(each)}")
    assert each.max() <= FLOAT_TOLERANCE


def test_logits_less_their_mean(name, logits, report):
    each = centred_errors(*logits)
    report(f"{name} centred logits: {summary(each)}")
    assert each.max() <= FLOAT_TOLERANCE


def test_perplexity(name, logits, ids, report):
    got, want = (perplexity(rows, ids) for rows in logits)
    report(f"{name} perplexity: {got:.4f} against {want:.4f}, {got / want - 1:+.4%}")
    assert got == pytest.approx(want, rel=PERPLEXITY_TOLERANCE)


def test_gpt2_keeps_its_accuracy_with_a_quantized_head(tmp_path, report):
    """Against the same weights, so that only the rounding of the head's input counts."""
    path = tmp_path / "gpt2.gguf"
    lockstep("quantize", f"hf:{GPT2}", path, "--quant", "f32", "--head", "q8_0")
    table = next(t for t in gguf.GGUFReader(path).tensors if t.name == "token_embd.weight")
    tokenizer, reference = pretrained(GPT2)[0], copy.deepcopy(pretrained(GPT2)[1])
    reference.lm_head.weight.data.copy_(torch.from_numpy(gguf.dequantize(table.data, table.tensor_type)))
    ids = prose(tokenizer)
    each = centred_errors(our_logits(path, ids), their_logits(reference, ids))
    report(f"GPT-2 with a q8_0 head, centred logits: {summary(each)}")
    assert each.max() <= FLOAT_TOLERANCE


@pytest.mark.parametrize(
    ("system", "question"), [(None, QUESTION), ("You are a patient teacher.", "Why is the sky blue?")]
)
def test_greedy_reply(system, question):
    tokenizer, reference = pretrained(SMOLLM2)
    messages = [{"role": "system", "content": system}] if system else []
    messages.append({"role": "user", "content": question})
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=True, return_tensors="pt")
    tokens = reference.generate(**prompt, do_sample=False, max_new_tokens=REPLY_TOKENS)
    want = tokenizer.decode(tokens[0, prompt["input_ids"].shape[1] :], skip_special_tokens=True)
    options = ("--system", system) if system else ()
    assert lockstep("run", f"hf:{SMOLLM2}", "-p", question, "-n", REPLY_TOKENS, *options) == want + "\n"
