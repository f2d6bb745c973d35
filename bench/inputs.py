"""The models and records that the sections share."""

import json
import os
import random
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from harness import BUILD, HOME, Figures, note, run, script, write_jsonl

MODELS = Path(os.environ.get("ONEWAY_BENCH_MODELS", HOME / "models")).expanduser().resolve()
REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LARGER_REAL_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
LENGTHS = [48, 71, 96, 120, 150, 197, 260, 410]  # one update: a long tail, as in instruction data
NO_TARGET = -100


class Shape(NamedTuple):
    hidden: int
    feed_forward: int
    blocks: int
    heads: int
    kv_heads: int
    vocabulary: int
    tied: bool


SHAPES = {
    "tiny": Shape(32, 32, 1, 2, 1, 32000, True),
    "135m": Shape(576, 1536, 30, 9, 3, 49152, True),  # SmolLM2-135M
    "135m-8-layers": Shape(576, 1536, 8, 9, 3, 49152, True),
    "1b": Shape(2048, 5632, 22, 32, 4, 32000, False),  # TinyLlama-1.1B
    "1b-4-layers": Shape(2048, 5632, 4, 32, 4, 32000, False),
    "8b-1-layer": Shape(4096, 14336, 1, 32, 8, 32000, False),
    "8b": Shape(4096, 14336, 32, 32, 8, 128256, False),  # Llama-3.1-8B
    "70b-2-layers": Shape(8192, 28672, 2, 64, 8, 128256, False),  # two of Llama-3.3-70B's 80 blocks
}


def random_model(name: str) -> Path:
    """A bf16 Llama of a real model's shape, made on first use."""
    folder = MODELS / name
    if not (folder / "config.json").exists():
        note(f"  writing {folder}")
        *sizes, tied = SHAPES[name]
        run(BUILD / "bench_make_inputs", "model", folder, *sizes, "tied" if tied else "untied")
        os.sync()  # so that write-back does not run into a measurement
    return folder


def real_model(name: str = REAL_MODEL) -> Path:
    return Path(script("download.py", name).stdout.strip())


def config_of(model: Path) -> Figures:
    return json.loads((model / "config.json").read_text())


def multiplied_weights(model: Path) -> int:
    """The blocks' matrices and the head. The embedding is only looked up."""
    config = config_of(model)
    hidden = config["hidden_size"]
    keys = hidden // config["num_attention_heads"] * config["num_key_value_heads"]
    block = hidden * (2 * hidden + 2 * keys + 3 * config["intermediate_size"])
    return config["num_hidden_layers"] * block + config["vocab_size"] * hidden


def warm_page_cache(model: Path) -> None:
    """So that whoever starts first does not pay for the disk alone."""
    for shard in model.glob("*.safetensors"):
        with shard.open("rb") as file:
            while file.read(1 << 20):
                pass


def random_ids(rng: random.Random, count: int) -> list[int]:
    return [rng.randrange(3, 32000) for _ in range(count)]


def record(ids: list[int], prompt: int) -> Figures:
    return {"input_ids": ids, "labels": [NO_TARGET] * prompt + ids[prompt:]}


def instruction_records(lengths: list[int]) -> Iterator[Figures]:
    rng = random.Random(0)
    return (record(random_ids(rng, length), length * 2 // 5) for length in lengths)


def standard_job(work: Path, model: Path, steps: int) -> Figures:
    """The options for updates of 1,352 tokens, three fifths of them targets."""
    data = write_jsonl(work / "data.jsonl", instruction_records(LENGTHS * steps))
    return {"model": model, "data": data, "steps": steps, "batch_size": len(LENGTHS)}
