"""A LoRA on SmolVLM's text model against transformers + PEFT: the first epoch, which encodes the images, and three."""

import json
import sys
from pathlib import Path

from harness import HERE, Figures, mebibytes, oneway, print_table, run, script, summary, train
from inputs import warm_page_cache

MODEL, TILE = "HuggingFaceTB/SmolVLM-256M-Instruct", 512
IMAGES, BATCH_SIZE, EPOCHS = 6, 3, 3


def gauges(work: Path) -> Path:
    run(sys.executable, HERE.parent / "examples" / "recipes" / "make_gauges.py", work)
    data = work / "gauges.jsonl"
    data.write_text("".join(data.read_text().splitlines(keepends=True)[:IMAGES]))
    return data


def against_peft(work: Path, model: str = MODEL, tile: int = TILE) -> Figures:
    """Each image is one tile. oneway's times count from its start, and the peer's from its first update."""
    warm_page_cache(Path(model if Path(model).exists() else script("download.py", model).stdout.strip()))
    job = {"model": model, "data": gauges(work), "max_pixels": tile * tile}
    labelled = work / "labelled.jsonl"
    labelled.write_text(oneway("inspect", json=True, device=None, **job).stdout)
    tokens = sum(len(json.loads(line)["input_ids"]) for line in labelled.read_text().splitlines()[:BATCH_SIZE])
    ours = train(work / "oneway", epochs=EPOCHS, batch_size=BATCH_SIZE, precision="f32", scratch=work, **job)
    done = script("peer_vision.py", model, job["data"], labelled, tile, BATCH_SIZE, EPOCHS)
    theirs = summary(done, tokens, done.json()["seconds"], done.json()["first_update_at"])
    for figures, start in [(ours, ours["start_seconds"]), (theirs, 0)]:
        figures["first_epoch_seconds"] = start + sum(figures["update_seconds"][: IMAGES // BATCH_SIZE])
        figures["all_epochs_seconds"] = start + sum(figures["update_seconds"])
    print_table(
        f"LoRA of rank 16 on the text model in f32: {IMAGES} images of one tile, {tokens} tokens in an update.",
        ["run", "first epoch", "speed", f"{EPOCHS} epochs", "speed", "peak memory"],
        [
            [
                name,
                *(
                    cell
                    for key in ["first_epoch_seconds", "all_epochs_seconds"]
                    for cell in [f"{figures[key]:.1f} s", f"{theirs[key] / figures[key]:.2f}×"]
                ),
                mebibytes(figures["peak_bytes"]),
            ]
            for name, figures in [("transformers + PEFT", theirs), ("oneway", ours)]
        ],
    )
    return {"oneway": ours, "peer": theirs}
