"""llama.cpp's llama-finetune, which has no LoRA and no masks: it trains an f32 GGUF on windows of plain text.

Build 6191 trains, but its backward graph has no room for even 8 blocks, so both sides get 4. Build 9222 stops on an
assertion at any depth. A failure is reported under the table.
"""

import os
import re
import shutil
import subprocess
import sys
import time
from itertools import pairwise
from pathlib import Path

from harness import Figures, Skipped, mebibytes, print_table, script, thread_count, train, wait_for_peak, write_jsonl
from inputs import config_of, instruction_records, random_model, real_model, record

CONTEXT, UPDATES = 512, 3


def find_program() -> str:
    beside_python = shutil.which("llama-finetune", path=Path(sys.executable).parent)
    program = os.environ.get("ONEWAY_BENCH_LLAMA") or beside_python or shutil.which("llama-finetune")
    if not program:
        raise Skipped("llama-finetune is not installed; conda-forge has it in llama.cpp=6191")
    return program


def finetune(program: str, model: Path, work: Path) -> Figures:
    """Its speed, from the moments at which it reports progress; or else how it failed."""
    script("write_gguf.py", model, real_model() / "tokenizer.json", work / "model.gguf")
    # Each word is one token. Windows overlap by half, and the last needs one more token as its label.
    (work / "text.txt").write_text(" the" * (CONTEXT + UPDATES * CONTEXT // 2 + 1))
    words = [
        program,
        "-m",
        work / "model.gguf",
        "-f",
        work / "text.txt",
        "-o",
        work / "tuned.gguf",
        "-c",
        CONTEXT,
        "-b",
        CONTEXT,
        "-ub",
        CONTEXT,
        "-t",
        thread_count(),
        "-epochs",
        1,
        "-val-split",
        0,
    ]
    # Neither its flash attention nor its SET_ROWS operation has a backward pass. Newer builds ignore the second switch.
    switches = {"LLAMA_ARG_FLASH_ATTN": "off", "LLAMA_SET_ROWS": "0", "GGML_NO_BACKTRACE": "1"}
    log, ends = [], []
    with subprocess.Popen(
        list(map(str, words)),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        env=os.environ | switches,
    ) as child:
        assert child.stderr
        # A progress line ends in a bare carriage return, which reading by lines would hold back until the next one.
        while piece := os.read(child.stderr.fileno(), 1 << 16).decode(errors="replace"):
            log.append(piece)
            ends += [time.perf_counter()] * piece.count("ETA=")
        peak_bytes = wait_for_peak(child)
    if child.returncode or len(ends) < 2:
        assertion = re.search(r"[\w.-]+:\d+: GGML_ASSERT.*", "".join(log))
        return {"failure": f"exit {child.returncode}, {assertion[0] if assertion else ''.join(log)[-500:]}"}
    return {"tokens_per_second": CONTEXT / min(end - start for start, end in pairwise(ends)), "peak_bytes": peak_bytes}


def against_llama_cpp(work: Path) -> Figures:
    program, model = find_program(), random_model("135m-4-layers")
    banner = subprocess.run([program, "--version"], capture_output=True, text=True, check=False).stderr
    version = re.search(r"version: \d+ (\(\w+\))", banner)
    records = (record(plain["input_ids"], 0) for plain in instruction_records([CONTEXT] * UPDATES))
    runs = {
        f"llama-finetune {version[1] if version else ''}".strip(): finetune(program, model, work),
        "oneway --method full": train(
            work / "oneway",
            model=model,
            data=write_jsonl(work / "data.jsonl", records),
            method="full",
            precision="f32",
            steps=UPDATES,
            batch_size=1,
            scratch=work,
        ),
    }
    print_table(
        f"Full fine-tuning of {config_of(model)['num_hidden_layers']} blocks of the 135m shape in f32 with "
        f"AdamW, {CONTEXT} tokens per update, all of them targets.",
        ["run", "tokens/s", "peak memory"],
        [
            [name, "failed", ""]
            if "failure" in run
            else [name, f"{run['tokens_per_second']:.1f}", mebibytes(run["peak_bytes"])]
            for name, run in runs.items()
        ],
    )
    for name, run in runs.items():
        if "failure" in run:
            print(f"{name} failed: `{run['failure']}`\n", flush=True)
    return {"runs": runs}
