"""Reproduces the figures of docs/performance.md: make bench [ONLY="SECTION..."]

Each section prints a Markdown table, and merges its figures into BUILD/bench/results.json.

    PYTHON                 has the peers that run.sh lists (default: a virtual environment in BUILD/bench)
    ONEWAY_BENCH_MODELS    where the random models are kept, 31 GB in all (default: BUILD/bench/models)
    ONEWAY_BENCH_THREADS   for every side (default: one for each physical core)
    ONEWAY_BENCH_DATA      the JSONL file of the quality sections (default: examples/chats.jsonl)
    ONEWAY_BENCH_COLUMNS   its --columns
    ONEWAY_BENCH_BATCH     its --batch-size (default: 1)
    ONEWAY_BENCH_SWEEP     the data files of the section `rates`, with colons between (default: examples/chats.jsonl)
    ONEWAY_BENCH_PHOTOS    the photos of the section `vae`, with colons between (default: it is skipped)
"""

import importlib.metadata
import json
import platform
import re
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import chart
import cluster
import decode
import giant
import kernel_speed
import memory
import quality
import rates
import scaling
import speed
import tokenizing
from harness import BUILD, HOME, Failed, Figures, Skipped, note, run, thread_count
from inputs import LARGER_REAL_MODEL, REAL_MODEL

import diffusion
import vision

RESULTS = HOME / "results.json"
SECTIONS: dict[str, Callable[[Path], Figures]] = {
    "speed-135m": partial(speed.against_peft, "135m"),
    "speed-1b": partial(speed.against_peft, "1b"),
    "pictures": diffusion.against_diffusers,
    "vae": diffusion.real_vae,
    "vision": vision.against_peft,
    "gemm": kernel_speed.gemm,
    "attention": kernel_speed.attention,
    "delta": kernel_speed.delta,
    "decode": decode.against_peers,
    "scaling": scaling.modelled,
    "prefix": speed.prefix,
    "ranks": cluster.two_ranks,
    "tokenize": tokenizing.against_tokenizers,
    "memory-1b": memory.lora_1b,
    "duplex": memory.duplex,
    "bf16-quality": partial(quality.against_f32, "bf16", REAL_MODEL),
    "int8-quality": partial(quality.against_f32, "int8", LARGER_REAL_MODEL),
    "rates": rates.sweep,
    "memory-full": memory.full_1b,
    "memory-pictures": diffusion.capped,
    "memory-long": memory.long_record,
    "memory-packs": memory.accumulation,
    "memory-70b": memory.lora_70b,
    "memory-8b": memory.lora_8b,
    "memory-giant": giant.deepseek_v3,
}


def describe_machine() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", cpuinfo.read_text()) if cpuinfo.exists() else None
    isa = run(BUILD / "oneway", "doctor", "--json").json()["devices"][0]["instruction_set"]
    peers = [f"{name} {importlib.metadata.version(name)}" for name in ["torch", "transformers", "peft", "tokenizers"]]
    return f"{named[1] if named else platform.machine()} ({isa}), {thread_count()} threads; {', '.join(peers)}"


def merge(name: str, figures: Figures) -> None:
    results = (json.loads(RESULTS.read_text()) if RESULTS.exists() else {}) | {name: figures}
    RESULTS.write_text(json.dumps(results, indent=1) + "\n")
    if results.keys() & chart.PANELS.keys():
        (HOME / "speed.svg").write_text(chart.draw(results), encoding="utf-8")


def run_section(name: str, machine: str) -> bool:
    print(f"### {name}\n", flush=True)
    start = time.perf_counter()
    try:
        # Not the system's temporary folder: that may be RAM, and runs spill here.
        with tempfile.TemporaryDirectory(prefix="work-", dir=HOME) as work:
            merge(name, SECTIONS[name](Path(work)) | {"machine": machine})
    except Skipped as reason:
        print(f"Skipped: {reason}\n", flush=True)
    except (Failed, OSError) as reason:
        print(f"Failed: {reason}\n", flush=True)
        return False
    note(f"  {name} took {time.perf_counter() - start:.0f} s")
    return True


def main(names: list[str]) -> int:
    if unknown := [name for name in names if name not in SECTIONS]:
        note(f"There is no section {unknown[0]}. The sections are: {' '.join(SECTIONS)}\n\n{__doc__}")
        return 2
    HOME.mkdir(parents=True, exist_ok=True)
    machine = describe_machine()
    print(f"{machine}\n")
    failed = [name for name in names or SECTIONS if not run_section(name, machine)]
    note(f"These sections failed: {' '.join(failed)}" if failed else f"The figures are in {RESULTS}")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
