"""What a low precision costs a real model in loss."""

import os
from pathlib import Path

from harness import HERE, Failed, Figures, oneway, print_table
from inputs import real_model

UPDATES = 100
MOST_HELD_OUT = 32


def split(source: Path, work: Path) -> tuple[Path, Path, int]:
    """The records to train on, the held-out ones (the file's last), and how many those are."""
    lines = [line + b"\n" for line in source.read_bytes().splitlines() if line.strip()]
    count = min(MOST_HELD_OUT, len(lines) // 4)
    if count == 0:
        raise Failed(f"{source} has under 4 records, too few to hold some out")
    seen, held_out = work / "train.jsonl", work / "held-out.jsonl"
    seen.write_bytes(b"".join(lines[:-count]))
    held_out.write_bytes(b"".join(lines[-count:]))
    return seen, held_out, count


def against_f32(low: str, model: str, work: Path) -> Figures:
    source = Path(os.environ.get("ONEWAY_BENCH_DATA", HERE.parent / "examples" / "chats.jsonl")).expanduser()
    batch_size = int(os.environ.get("ONEWAY_BENCH_BATCH", "1"))
    seen, held_out, count = split(source, work)
    job = {"model": real_model(model), "columns": os.environ.get("ONEWAY_BENCH_COLUMNS")}

    def evaluate(precision: str, adapter: Path | None = None) -> Figures:
        return oneway("eval", json=True, data=held_out, precision=precision, adapter=adapter, **job).json()

    before = {precision: evaluate(precision) for precision in ["f32", low]}
    for precision in before:
        oneway(
            "train",
            data=seen,
            output=work / precision,
            precision=precision,
            steps=UPDATES,
            lr=2e-4,
            batch_size=batch_size,
            **job,
        )
    exact = evaluate("f32", work / "f32")["loss"]
    losses = {
        "before training": (before["f32"]["loss"], before[low]["loss"]),
        "trained, each evaluated in its own precision": (exact, evaluate(low, work / low)["loss"]),
        "trained, both evaluated in f32": (exact, evaluate("f32", work / low)["loss"]),
    }
    targets = before["f32"]["target_tokens"]
    print_table(
        f"Loss of {model} on {count} held-out records of {source.name} ({targets:,} targets). Training is "
        f"{UPDATES} LoRA updates with --batch-size {batch_size}.",
        ["model", "f32", low, "difference"],
        [[name, f"{f32:.4f}", f"{own:.4f}", f"{own / f32 - 1:+.2%}"] for name, (f32, own) in losses.items()],
    )
    return {"data": source.name, "held_out_targets": targets, "batch_size": batch_size, "losses": losses}
