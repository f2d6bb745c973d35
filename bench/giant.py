"""DeepSeek-V3: `plan` for all of it, and real updates on one block of its shape, against their plans."""

import json
import os
import random
from pathlib import Path

from harness import BUILD, MIB, Figures, mebibytes, note, oneway, print_table, run, train, write_jsonl
from inputs import NO_TARGET
from memory import waiting_share

GIB = 1024 * MIB
RECORD_TOKENS = 256
# All else is as in transformers' DeepseekV3Config. The weights are stored as the published ones are.
WHOLE: Figures = {
    "model_type": "deepseek_v3",
    "dtype": "bfloat16",
    "quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]},
}
# With the real vocabulary, the head would be half of the work.
ONE_BLOCK = WHOLE | {"num_hidden_layers": 1, "first_k_dense_replace": 0, "vocab_size": 4096}
MACHINES: dict[str, Figures] = {
    "4 GiB of RAM": {"memory": "4G"},
    "RTX 3060, 16 GiB of RAM": {"memory": "16G", "device": None, "gpu": "rtx3060", "device_memory": "12G"},
}
UPDATES = [(2, "all-linear"), (16, "all-linear"), (8, "all-linear,experts")]  # records, and targets


def gibibytes(count: float) -> str:
    return f"{count / GIB:,.1f} GiB"


def config_folder(folder: Path, config: Figures) -> Path:
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def plan_whole(work: Path) -> dict[str, Figures]:
    job = {"model": config_folder(work / "whole", WHOLE), "max_length": 1024, "batch_size": 8, "scratch": work}
    plans = {name: oneway("plan", json=True, **job, **machine).json() for name, machine in MACHINES.items()}
    print_table(
        "`plan` for all 61 blocks, from a config.json alone: a LoRA on all-linear, and 8 records of 1,024 tokens. "
        "None of this has been run.",
        ["machine", "RAM", "VRAM", "weights read", "spills", "scratch", "disk needs", "7 GB/s keeps up from"],
        [
            [
                name,
                gibibytes(plan["peak_bytes"]),
                gibibytes(plan["device_bytes"]) if "device_bytes" in plan else "",
                gibibytes(plan["bytes_in"]),
                gibibytes(plan["spill_bytes"]),
                gibibytes(plan["scratch_bytes"]),
                f"{mebibytes(plan['needed_bytes_per_second'])}/s",
                f"{plan['compute_bound_tokens']:,} tokens" if "compute_bound_tokens" in plan else "no size",
            ]
            for name, plan in plans.items()
        ],
    )
    return plans


def update_on(work: Path, model: Path, records: int, targets: str) -> Figures:
    """Every token is a target, since a model's last block computes only those."""
    rng = random.Random(0)
    tokens = [rng.choices(range(ONE_BLOCK["vocab_size"]), k=RECORD_TOKENS) for _ in range(records)]
    data = write_jsonl(work / "data.jsonl", ({"input_ids": ids, "labels": [NO_TARGET, *ids[1:]]} for ids in tokens))
    job: Figures = {"model": model, "data": data, "steps": 1, "batch_size": records, "targets": targets}
    job |= {"precision": "f32", "memory": "4G", "offload": "simplex", "scratch": work}
    return {"plan": oneway("plan", json=True, **job).json()} | train(work / f"update-{records}", **job)


def deepseek_v3(work: Path, experts: int = 256) -> Figures:
    """The block takes 11 GiB of disk until the section ends. Fewer `experts` make a quick check of the section."""
    plans = plan_whole(work)
    model = work / "block"
    note(f"  writing {model}")
    shape = config_folder(work / "shape", ONE_BLOCK | {"n_routed_experts": experts})
    run(BUILD / "bench_make_inputs", "like", model, shape)
    os.sync()
    runs: list[Figures] = [
        {"targets": targets} | update_on(work, model, records, targets) for records, targets in UPDATES
    ]
    print_table(
        f"One update in f32 on one block with {experts} experts in fp8, under a cap of 4 GiB. "
        "Each figure in brackets is the plan's.",
        ["targets", "tokens", "peak", "weights read", "update", "waiting", "disk needs", "reads"],
        [
            [
                done["targets"],
                f"{done['update']['tokens']:,}",
                f"{mebibytes(done['peak_bytes'])} ({mebibytes(done['plan']['peak_bytes'])})",
                f"{mebibytes(done['update']['bytes_in'])} ({mebibytes(done['plan']['bytes_in'])})",
                f"{done['update']['seconds']:.1f} s ({done['plan']['update_seconds']:.1f} s)",
                f"{waiting_share(done):.1%} ({done['plan']['waiting_share']:.1%})",
                f"{mebibytes(done['plan']['needed_bytes_per_second'])}/s",
                f"{mebibytes(done['plan']['disk_bytes_per_second'])}/s",
            ]
            for done in runs
        ],
    )
    return {"runs": runs, "plans_for_61_blocks": plans}
