"""Which learning rate and alpha reach the lowest held-out loss in a given number of updates, on real models."""

import json
import os
from pathlib import Path

from harness import HERE, Figures, oneway, print_table
from inputs import LARGER_REAL_MODEL, REAL_MODEL, real_model

RATES_AND_ALPHAS = [(2e-4, 32), (2e-4, 64), (5e-4, 32), (1e-3, 32)]
JOB = {"steps": 48, "eval_every": 48, "batch_size": 1, "max_length": 192, "eval_split": 12, "precision": "int8"}


def held_out_loss(output: Path, **options: object) -> float:
    oneway("train", output=output, overwrite=True, **JOB, **options)
    lines = map(json.loads, (output / "metrics.jsonl").read_text().splitlines())
    return [line["eval_loss"] for line in lines if "eval_loss" in line][-1]


def sweep(work: Path) -> Figures:
    files = os.environ.get("ONEWAY_BENCH_SWEEP", str(HERE.parent / "examples" / "chats.jsonl")).split(os.pathsep)
    losses = {
        f"{model.split('/')[1]}, {Path(file).name}": [
            held_out_loss(work / "run", model=real_model(model), data=file, lr=rate, alpha=alpha)
            for rate, alpha in RATES_AND_ALPHAS
        ]
        for model in [REAL_MODEL, LARGER_REAL_MODEL]
        for file in files
    }
    print_table(
        f"Loss on {JOB['eval_split']} held-out records, after {JOB['steps']} LoRA updates of one record, at rank 16.",
        ["model and data", *(f"rate {rate:g}, alpha {alpha}" for rate, alpha in RATES_AND_ALPHAS)],
        [[name, *(f"{loss:.3f}" for loss in row)] for name, row in losses.items()],
    )
    return {"rates_and_alphas": RATES_AND_ALPHAS, "losses": losses}
