"""lockstep.torch.patch and Model.update_weights, on tiny models of transformers, against the folders that they save."""

import copy
import pickle
import threading

import lockstep
import numpy as np
import pytest
import tiny_folder
import torch
import transformers
from lockstep.torch import logprobs, patch, unpatch
from tiny_gguf import VOCABULARY

transformers.logging.disable_progress_bar()
SIZES = {"hidden_size": 96, "intermediate_size": 288, "num_attention_heads": 4, "num_key_value_heads": 2}
SIZES |= {"num_hidden_layers": 2, "head_dim": 24, "max_position_embeddings": 512, "initializer_range": 0.08}
ORIGINAL = {"original_max_position_embeddings": 256, "rope_theta": 1e4, "factor": 2.0}
WINDOWS = {"sliding_window": 5, "layer_types": ["sliding_attention", "full_attention"]}
LONG = {"rope_type": "longrope", "short_factor": [1.0] * 6, "long_factor": [9.0] * 6, "partial_rotary_factor": 0.5}
FAMILIES = {
    "llama": {"tie_word_embeddings": True, "attention_dropout": 0.5},
    "mistral": {"sliding_window": 5},
    "ministral3": {"rope_parameters": ORIGINAL | {"rope_type": "yarn", "llama_4_scaling_beta": 0.1}},
    "smollm3": {"no_rope_layers": [1, 0]},
    "phi3": {"rope_parameters": ORIGINAL | LONG, "original_max_position_embeddings": 256},
    "qwen2": {},
    "qwen3": {},
    "gemma3_text": WINDOWS | {"query_pre_attn_scalar": 24},
    "gemma4_text": WINDOWS
    | {"global_head_dim": 48, "hidden_size_per_layer_input": 32, "vocab_size_per_layer_input": VOCABULARY}
    | {"final_logit_softcapping": 2.0},
    "gpt2": None,
}
LENGTHS = [70, 1, 9]


def make(family="llama", dtype=torch.bfloat16, device="cpu"):
    gpt2 = {"n_embd": 96, "n_layer": 2, "n_head": 4, "n_positions": 512}
    settings = gpt2 if family == "gpt2" else SIZES | FAMILIES[family]
    special = dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id"), 0)
    config = transformers.AutoConfig.for_model(family, vocab_size=VOCABULARY, **special, **settings)
    return disturbed(transformers.AutoModelForCausalLM.from_config(config)).to(device, dtype)


def disturbed(model):
    """As an optimizer that autograd does not see."""
    for parameter in model.parameters():
        parameter.data += 0.02 * torch.randn_like(parameter)
    return model


@pytest.fixture
def saved(tmp_path):
    """Opens the folder that a model saves, with a tokenizer."""
    tokenizer = {name: content for name, content in tiny_folder.files().items() if name.startswith("tokenizer")}

    def save_and_open(model, device="cpu", **options):
        model.save_pretrained(folder := tmp_path / f"model{len(list(tmp_path.iterdir()))}")
        for name, content in tokenizer.items():
            (folder / name).write_bytes(tiny_folder.as_bytes(content))
        return lockstep.Model(folder, {"cuda": "cuda:0"}.get(device, device), **options)

    return save_and_open


def batches(texts, device, family="llama"):
    """Padded on the right, on the left and with a gap, and then packed. Each comes with the mask of its tokens."""
    ids, width = torch.cat(texts).to(device), max(map(len, texts)) + 2
    right = torch.arange(width) < torch.tensor([[len(text)] for text in texts])
    gap = torch.cat([right[:, :4], right[:, -2:], right[:, 4:-2]], 1)
    has_window = "sliding_window" in (FAMILIES[family] or {})
    for mask in [x.to(device) for x in (right, right.flip(1), gap)][: 3 - has_window]:
        padded = torch.ones_like(mask, dtype=torch.long).masked_scatter(mask, ids)
        yield {"input_ids": padded, "attention_mask": mask.long()}, mask
    positions = torch.cat([torch.arange(len(text), device=device) for text in texts])
    yield {"input_ids": ids[None], "position_ids": positions[None]}, positions[None] >= 0


def random_texts(lengths=LENGTHS):
    return [torch.randint(1, VOCABULARY, (length,)) for length in lengths]


def same_bits(tensor, arrays):
    return tensor.detach().cpu().numpy().tobytes() == np.concatenate(arrays).tobytes()


def gradient(model, loss):
    return torch.cat([x.flatten() for x in torch.autograd.grad(loss, list(model.parameters()))]).float()


def test_every_family_is_tested():
    assert set(FAMILIES) == set(lockstep.torch._patch.FAMILIES)


@pytest.mark.parametrize("family", FAMILIES)
def test_logits_are_the_engines_before_and_after_a_step(family, device, saved):
    model, texts = patch(make(family, device=device)).train(), random_texts()
    sampler = saved(model, device)
    for _ in range(2):
        fresh = saved(model)
        want = [fresh.logits(text.tolist()) for text in texts]
        assert sampler.logits(texts[0].tolist()).tobytes() == want[0].tobytes()
        for inputs, mask in batches(texts, device, family):
            logits = model(**inputs).logits
            assert logits.requires_grad and same_bits(logits[mask], want) and not logits[~mask].any()
        sampler.update_weights(disturbed(model).state_dict())


@pytest.mark.parametrize("family", FAMILIES)
def test_gradients_are_those_of_each_text_alone(family, device):
    model, texts = make(family, torch.float32, device).eval(), random_texts([20, 1, 9])
    offset = 256 if family == "phi3" else 0  # for the factors that the engine takes

    def total(text):
        logits = model(text[None], position_ids=offset + torch.arange(len(text), device=device)[None]).logits[0]
        return logits[:-1].log_softmax(-1).gather(1, text[1:, None]).sum()

    want = gradient(model, sum(total(text.to(device)) for text in texts))
    patch(model).train()
    for inputs, mask in batches(texts, device, family):
        rows = model(**inputs).logits[mask].split([len(text) for text in texts])
        picked = [lockstep.token_logprobs(x[:-1], text[1:].to(device)) for x, text in zip(rows, texts, strict=True)]
        for loss in (torch.cat(picked).sum(), logprobs(model, **inputs).sum()):
            assert (gradient(model, loss) - want).norm() < 0.01 * want.norm()


def test_logprobs_are_the_samplers(device, saved, monkeypatch):
    for name in ("CPU_BATCH", "GPU_BATCH"):
        monkeypatch.setattr(lockstep.torch._patch, name, 7)
    model = patch(make(device=device))
    prompts = [text.tolist() for text in random_texts([3, 8] * 10)]
    replies = saved(model).generate_batch(prompts, max_tokens=6, temperature=1, logprobs=True)
    is_reply = torch.tensor([i >= len(r.prompt) for r in replies for i in range(len(r.prompt + r.tokens))])
    for inputs, mask in batches([torch.tensor(r.prompt + r.tokens) for r in replies], device):
        where = mask.masked_scatter(mask, is_reply.to(device))
        found = logprobs(model, **inputs, where=where)
        assert found[where].tolist() == [x for r in replies for x in r.logprobs] and not found[~where].any()
    assert not logprobs(model, inputs["input_ids"], where=where & False).any()


@pytest.mark.parametrize(
    ("dtype", "quant"), [(torch.float16, None), (torch.float32, None), (torch.float32, "f16"), (torch.bfloat16, "q8_0")]
)
@pytest.mark.parametrize("family", ["llama", "qwen3"])
def test_any_type_and_quant(family, dtype, quant, device, saved):
    sampler, ids = saved(make(family), device, quant=quant), list(range(70))
    model = patch(make(family, dtype, device), quant=quant)
    for _ in range(2):
        sampler.update_weights(disturbed(model).state_dict())
        want = saved(model, quant=quant).logits(ids)
        with torch.no_grad():
            assert same_bits(model(torch.tensor([ids], device=device)).logits, [want])
        assert sampler.logits(ids).tobytes() == want.tobytes()


def test_outliers_that_come_and_go(device, saved):
    """They are measured over all rows, and add operations to the plan."""
    model, ids = patch(make(device=device)), list(range(70))
    sampler, mlp = saved(model, device), model.model.layers[0].mlp
    for factor in (1024, 2, 1 / 2048):
        for weight in (mlp.down_proj.weight, model.lm_head.weight):
            weight.data[:, 5] *= factor
        mlp.up_proj.weight.data[1:, 7] /= factor
        sampler.update_weights(model.state_dict())
        want = saved(model).logits(ids)
        assert same_bits(model(torch.tensor([ids], device=device)).logits, [want])
        assert sampler.logits(ids).tobytes() == want.tobytes()


def test_an_update_is_in_place_and_drops_the_cache(device, saved):
    model, prompts = make(device=device), [list(range(150))]
    sampler = saved(model, device)

    def replies(sampler):
        streamed = sampler.generate(prompts[0], max_tokens=5, logprobs=True)
        list(streamed)
        return [streamed.completion, *sampler.generate_batch(prompts, max_tokens=5, logprobs=True)]

    before, handle = replies(sampler), sampler._engine.model
    assert all(reply.cached_tokens for reply in replies(sampler))
    sampler.update_weights({name: x.cpu() for name, x in disturbed(model).state_dict().items()})
    after = replies(sampler)
    assert before != after == replies(saved(model)) and sampler._engine.model is handle
    assert not any(reply.cached_tokens for reply in after)
    with pytest.raises(TypeError, match="new weights"):
        pickle.dumps(sampler)


def test_a_refused_update_changes_nothing(saved, known_file):
    model = make()
    sampler, name = saved(model), "model.layers.1.mlp.up_proj.weight"
    before, state = sampler.logits([1, 2]).tobytes(), disturbed(model).state_dict()
    for given, kind, cause in [
        ({key: x for key, x in state.items() if key != name}, ValueError, "ffn_up.weight is missing"),
        (state | {name: state[name][1:]}, ValueError, "287 x 96"),
        (state | {"lora_A.weight": state[name]}, RuntimeError, "lora_A.weight has no place"),
        (state | {"lm_head.weight": state["lm_head.weight"] + 1}, ValueError, "differs from the embedding"),
        (state | {name: state[name].double()}, TypeError, "float64"),
        (state | {name: state[name] / 0}, ValueError, "not finite"),
        (model, TypeError, "state_dict"),
    ]:
        with pytest.raises(kind, match=cause):
            sampler.update_weights(given)
        assert sampler.logits([1, 2]).tobytes() == before
    reply = sampler.generate([1], ignore_eos=True)
    next(reply)
    with pytest.raises(RuntimeError, match="in progress"):
        sampler.update_weights(state)
    reply.close()
    with pytest.raises(RuntimeError, match="folder of floats"):
        lockstep.Model(known_file).update_weights(state)


def test_a_model_that_is_half_updated_does_not_run(saved):
    model, name = make(), "model.layers.1.mlp.up_proj.weight"
    sampler, state = saved(model), disturbed(model).state_dict()
    state[name][-1, 0], sound = torch.nan, state[name][-1, 0].item()  # in a row that is read only once some are written
    with pytest.raises(ValueError, match="not finite"):
        sampler.update_weights(state)
    with pytest.raises(ValueError, match="update its weights again"):
        sampler.logits([1, 2])
    state[name][-1, 0] = sound
    sampler.update_weights(state)
    assert sampler.logits([1, 2]).tobytes() == saved(model).logits([1, 2]).tobytes()


def test_an_update_waits_for_a_whole_batch(saved, monkeypatch):
    model = make()
    sampler = saved(model, sequences=1)
    before, state = sampler.score([[1, 2, 3]])[0].tobytes(), disturbed(model).state_dict()
    update, submit = threading.Thread(target=sampler.update_weights, args=(state,)), sampler._engine.submit

    def submit_to_an_idle_scheduler(*arguments):
        if update.ident is None:
            update.start()
        update.join(0.1)
        return submit(*arguments)

    monkeypatch.setattr(sampler._engine, "submit", submit_to_an_idle_scheduler)
    assert {scores.tobytes() for scores in sampler.score([[1, 2, 3]] * 4)} == {before}
    update.join()
    assert sampler.score([[1, 2, 3]])[0].tobytes() != before


def test_it_stays_a_model_of_transformers(device):
    model, ids = make(device=device).eval(), torch.randint(1, VOCABULARY, (2, 12), device=device)
    ids[:, 5], ids[:, (0, -1)] = 1, 2
    stock = model(ids, labels=ids)
    whole = patch(model)(ids, labels=ids, output_hidden_states=True)
    assert abs(whole.loss - stock.loss) < 0.02 and len(whole.hidden_states) == 3
    for kept, columns in [(3, [9, 10, 11]), (torch.tensor([0, 4, 5]), [0, 4, 5])]:
        assert torch.equal(model(ids, logits_to_keep=kept).logits, whole.logits[:, columns])
    assert model.generate(ids, max_new_tokens=1, use_cache=False)[:, -1].equal(whole.logits[:, -1].argmax(-1))

    reference, want = copy.deepcopy(model), gradient(model, whole.loss)
    model.train().gradient_checkpointing_enable()
    assert (gradient(model, model(ids, labels=ids).loss) - want).norm() < 0.01 * want.norm()
    assert torch.equal(reference(ids).logits, whole.logits) and not disturbed(model)(ids).logits.equal(whole.logits)
    assert torch.equal(unpatch(reference)(ids).logits, stock.logits)

    for call, cause in [
        (lambda: model.generate(ids, max_new_tokens=2), "use_cache=False"),
        (lambda: model(ids, position_ids=ids), "count from 0"),
        (lambda: model(ids, ids[:, 1:]), "attention_mask"),
        (lambda: patch(make("mistral", device=device))(ids, ids != 1), "padding inside"),
        (lambda: logprobs(reference, ids), "not patched"),
        (lambda: patch(model.model), "AutoModelForCausalLM"),
        (lambda: patch(torch.nn.Linear(1, 1)), "dense family"),
    ]:
        with pytest.raises(ValueError, match=cause):
            model.eval()
            call()
