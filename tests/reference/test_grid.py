"""What the grid costs, as mean KL divergence from transformers in f32, beside what PyTorch's bf16 costs.

LOCKSTEP_KL_TOKENS=2000 gives the figures in docs/numerics.md.
"""

import copy
import os
from pydoc_data.topics import topics

import numpy as np
import pytest
import torch
from comparison import GPT2, SMOLLM2, our_logits, pretrained, their_logits
from outliers import CASES, with_outliers
from random_model import load, random_model, write_folder

TOKENS = int(os.environ.get("LOCKSTEP_KL_TOKENS", "128"))
SHARE_OF_BF16 = 1 / 3


def mean_kl(got, want):
    pairs = ((torch.from_numpy(rows).log_softmax(0) for rows in pair) for pair in zip(want, got, strict=True))
    return np.mean([float(p.exp() @ (p - q)) for p, q in pairs])


@pytest.fixture
def divergences(report):
    """Ours from `path`, and that of `model` in bf16."""

    def measure(name, model, ids, path, *options):
        want = their_logits(model, ids)
        ours = mean_kl(our_logits(path, ids, *options), want)
        halved = copy.deepcopy(model)
        for weight in halved.parameters():  # and not RoPE's frequencies, which from_pretrained keeps in f32 too
            weight.data = weight.data.bfloat16()
        theirs = mean_kl(their_logits(halved, ids), want)
        report(f"{name}, {len(ids)} tokens: mean KL {ours:.1e}, and {theirs:.1e} in bf16 ({ours / theirs:.3f})")
        return ours, theirs

    return measure


@pytest.mark.parametrize(("name", "options"), [(SMOLLM2, ()), (GPT2, ("--quant", "f16"))], ids=["SmolLM2", "GPT-2"])
def test_real_weights(name, options, divergences):
    """GPT-2 is stored in f32, which would stay off the grid."""
    tokenizer, model = pretrained(name)
    text = " ".join(topics["types"].split())
    ids = tokenizer.encode(text)[: min(TOKENS, model.config.max_position_embeddings)]
    ours, theirs = divergences(name, model, ids, f"hf:{name}", *options)
    assert ours <= SHARE_OF_BF16 * theirs


@pytest.mark.parametrize("name", ["Llama 3", "Qwen2", "Qwen3", "Gemma 3", "GPT-2", "Qwen3.5", "gpt-oss"])
def test_each_family(name, tmp_path, divergences):
    """The weights are bf16's to begin with, so that PyTorch loses nothing on them."""
    model = random_model(name)
    weights = model.changed(lambda _name, values: torch.from_numpy(values).bfloat16().float().numpy())
    folder = write_folder(tmp_path, model.settings, weights)
    ours, theirs = divergences(name, load(folder), model.ids[:TOKENS], folder, "--quant", "f16")
    assert ours <= SHARE_OF_BF16 * theirs


@pytest.mark.parametrize("case", CASES)
def test_outliers(case, tmp_path, divergences):
    model, ids = with_outliers(case, TOKENS)
    copy.deepcopy(model).bfloat16().save_pretrained(tmp_path)
    ours, theirs = divergences(f"outliers {case}", model, ids, tmp_path)
    assert ours <= SHARE_OF_BF16 * theirs
