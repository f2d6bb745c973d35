"""Trains a LoRA with transformers + PEFT at their best, and prints its times as JSON.

    peer.py MODEL DATA BATCH_SIZE STEPS f32|bf16

There is no padding and no recomputation, only the targets get logits, and the optimizer is fused.
"""

import json
import sys
import time
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model
from torch.nn.functional import cross_entropy
from transformers import AutoModelForCausalLM

NO_TARGET = -100


def accumulate_gradient(model: torch.nn.Module, records: list[dict]) -> None:
    targets = sum(label != NO_TARGET for record in records for label in record["labels"][1:])
    for record in records:
        labels = torch.tensor(record["labels"][1:])
        rows = (labels != NO_TARGET).nonzero()[:, 0]
        logits = model(input_ids=torch.tensor([record["input_ids"]]), logits_to_keep=rows, use_cache=False).logits
        (cross_entropy(logits[0].float(), labels[rows], reduction="sum") / targets).backward()


def main(folder: str, data: str, batch_size: str, steps: str, precision: str) -> None:
    base = AutoModelForCausalLM.from_pretrained(folder, dtype={"f32": torch.float32, "bf16": torch.bfloat16}[precision])
    model = get_peft_model(base, LoraConfig(r=16, lora_alpha=32, target_modules="all-linear")).train()
    trainable = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(trainable, lr=2e-4, fused=True)
    records = [json.loads(line) for line in Path(data).read_text().splitlines()]
    size, seconds, first_update_at = int(batch_size), [], time.time()
    for step in range(int(steps)):
        start = time.perf_counter()
        accumulate_gradient(model, records[step * size : (step + 1) * size])
        torch.nn.utils.clip_grad_norm_(trainable, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        seconds.append(time.perf_counter() - start)
    print(json.dumps({"seconds": seconds, "first_update_at": first_update_at}))


if __name__ == "__main__":
    main(*sys.argv[1:])
