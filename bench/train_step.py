"""Times a training step of a transformers model on a GPU, as it is in bf16 and patched, and then `update_weights`.

The model has Llama 3.2 1B's shape and random weights. A step is the forward pass with its loss, the backward pass and
fused AdamW. The two take turns, on the same parameters.

Usage: train_step.py [SEQUENCESxTOKENS ...]
"""

import statistics
import sys
import tempfile
import time
from collections.abc import Callable

import lockstep
import torch
from transformers import AutoModelForCausalLM, LlamaConfig

ROUNDS = 7
ROPE = {"rope_type": "llama3", "factor": 32.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "rope_theta": 5e5}
CONFIG = LlamaConfig(
    vocab_size=128256,
    hidden_size=2048,
    intermediate_size=8192,
    num_hidden_layers=16,
    num_attention_heads=32,
    num_key_value_heads=8,
    max_position_embeddings=131072,
    tie_word_embeddings=True,
    rope_parameters=ROPE | {"original_max_position_embeddings": 8192},
)


def milliseconds(work: Callable[[], object]) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    work()
    torch.cuda.synchronize()
    return 1000 * (time.perf_counter() - start)


def summary(times: list[float]) -> str:
    return f"{statistics.median(times):.1f} ms ({min(times):.1f} to {max(times):.1f})"


def main() -> None:
    with torch.device("cuda"):
        model = AutoModelForCausalLM.from_config(CONFIG, dtype=torch.bfloat16).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-6, fused=True)
    stock = model.forward
    patched = lockstep.torch.patch(model).forward

    for shape in sys.argv[1:] or ["1x512", "4x1024", "8x1024", "2x4096"]:
        ids = torch.randint(CONFIG.vocab_size, tuple(map(int, shape.split("x"))), device="cuda")

        def step(forward: Callable[..., dict[str, torch.Tensor]], ids: torch.Tensor = ids) -> None:
            forward(input_ids=ids, labels=ids, use_cache=False)["loss"].backward()
            optimizer.step()
            optimizer.zero_grad()

        rounds = [(milliseconds(lambda: step(stock)), milliseconds(lambda: step(patched))) for _ in range(ROUNDS + 2)][
            2:
        ]
        theirs, ours = [a for a, _ in rounds], [b for _, b in rounds]
        ratio = statistics.median(b / a for a, b in rounds)
        print(f"{shape}: stock {summary(theirs)}, patched {summary(ours)}, ratio {ratio:.2f}")

    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        sampler = lockstep.Model(folder, "cuda:0")
    step(patched)
    times = [milliseconds(lambda: sampler.update_weights(model.state_dict())) for _ in range(ROUNDS)]
    logits = model(ids[:1, :256]).logits[0].detach().cpu().numpy()
    same = logits.tobytes() == sampler.logits(ids[0, :256].tolist()).tobytes()
    print(f"update_weights: {summary(times)}; the same logits: {same}")


if __name__ == "__main__":
    main()
