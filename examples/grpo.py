"""GRPO on a small model, which learns to answer sums briefly. The trainer's log-probabilities are the sampler's own
bits, so each step is exactly on-policy, even with the two on different devices.

Usage: python examples/grpo.py [--model NAME] [--device cuda] [--sampler cpu] [--steps 8]
"""

import argparse
import random
import re

import lockstep
import torch
from transformers import AutoModelForCausalLM

QUESTIONS, GROUP, MAX_TOKENS, CLIP = 2, 8, 12, 0.2
QUANT = "f16"  # what both sides make of the float32 master weights


def conversation(a: int, b: int) -> list[dict[str, str]]:
    return [{"role": "system", "content": "You help."}, {"role": "user", "content": f"What is {a} + {b}?"}]


def reward(reply: lockstep.Completion, answer: int) -> float:
    """1 for ending on the right number, and up to 1 for being brief."""
    return (re.findall(r"\d+", reply.text)[-1:] == [str(answer)]) + 1 - len(reply.text) / 50


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--device", default="cpu", help="the trainer's")
    parser.add_argument("--sampler", help="the sampler's device (default: the fastest)")
    parser.add_argument("--steps", type=int, default=8)
    arguments = parser.parse_args()

    sampler = lockstep.Model(arguments.model, arguments.sampler, QUANT)
    policy = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.float32).to(arguments.device)
    lockstep.torch.patch(policy, quant=QUANT).train()
    optimizer = torch.optim.AdamW(policy.parameters(), lr=2e-5, fused=True)
    numbers = random.Random(0)

    for step in range(arguments.steps):
        sums = [(numbers.randint(1, 5), numbers.randint(1, 4)) for _ in range(QUESTIONS)]
        replies = sampler.chat_batch(
            [conversation(a, b) for a, b in sums],
            n=GROUP,
            each=[{"seed": step * QUESTIONS + i} for i in range(QUESTIONS)],
            temperature=1,
            max_tokens=MAX_TOKENS,
            logprobs=True,
        )
        rewards = torch.tensor([reward(reply, sum(sums[i // GROUP])) for i, reply in enumerate(replies)]).view(
            -1, GROUP
        )
        advantages = ((rewards - rewards.mean(1, keepdim=True)) / (rewards.std(1, keepdim=True) + 1e-4)).flatten()

        with torch.device(arguments.device):  # one packed row, with no padding
            ids = torch.tensor([[token for reply in replies for token in reply.prompt + reply.tokens]])
            positions = torch.tensor([[i for reply in replies for i in range(len(reply.prompt + reply.tokens))]])
            sampled = torch.tensor([[i >= len(r.prompt) for r in replies for i in range(len(r.prompt + r.tokens))]])
            old = torch.tensor([value for reply in replies for value in reply.logprobs or ()])
            advantage = torch.tensor(
                [a for reply, a in zip(replies, advantages.tolist(), strict=True) for _ in reply.tokens]
            )

        new = lockstep.torch.logprobs(policy, ids, position_ids=positions, where=sampled)[sampled]
        ratio = (new - old).exp()
        loss = -torch.minimum(ratio * advantage, ratio.clamp(1 - CLIP, 1 + CLIP) * advantage).mean()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(policy.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        sampler.update_weights(policy.state_dict())

        exact = f"ratio exactly 1 for {int((new == old).sum())} of {len(old)} tokens"
        print(f"step {step}: reward {rewards.mean():.2f}, {exact}, {replies[0].text!r}", flush=True)


if __name__ == "__main__":
    main()
