"""Trains a LoRA on SmolVLM's text model with transformers + PEFT at their best, and prints its times as JSON.

    peer_vision.py MODEL DATA LABELLED TILE BATCH_SIZE EPOCHS

LABELLED is what `oneway inspect --json` makes of DATA. Images are resized before the clock starts. There is no padding
and no recomputation, the frozen tower keeps no activations, and only the targets get logits.
"""

import json
import sys
from pathlib import Path

import torch
from peer import NO_TARGET
from peer_timing import time_updates
from peft import LoraConfig, get_peft_model
from PIL import Image
from torch.nn.functional import cross_entropy
from transformers import AutoModelForImageTextToText, AutoProcessor


def main(folder: str, data: Path, labelled: Path, tile: int, batch_size: int, epochs: int) -> None:
    base = AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32)
    model = get_peft_model(base, LoraConfig(r=16, lora_alpha=32, target_modules=r".*text_model.*_proj"))
    processor = AutoProcessor.from_pretrained(folder).image_processor
    records = [json.loads(line) for line in labelled.read_text().splitlines()]
    for record, line in zip(records, data.read_text().splitlines(), strict=True):
        image = Image.open(data.parent / json.loads(line)["images"][0])
        record["pixels"] = processor([[image]], size={"longest_edge": tile}, return_tensors="pt").pixel_values

    def accumulate_gradient(step: int) -> None:
        batch = records[step * batch_size % len(records) :][:batch_size]
        targets = sum(label != NO_TARGET for record in batch for label in record["labels"][1:])
        for record in batch:
            labels = torch.tensor(record["labels"][1:])
            rows = (labels != NO_TARGET).nonzero()[:, 0]
            ids = torch.tensor([record["input_ids"]])
            logits = model(input_ids=ids, pixel_values=record["pixels"], logits_to_keep=rows, use_cache=False).logits
            (cross_entropy(logits[0], labels[rows], reduction="sum") / targets).backward()

    time_updates(model, 2e-4, epochs * len(records) // batch_size, accumulate_gradient)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]), *map(int, sys.argv[4:]))
