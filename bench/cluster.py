"""Two ranks of one thread each, against one."""

import json
import shutil
from pathlib import Path

from harness import BUILD, Figures, Skipped, mebibytes, print_table, run
from inputs import LENGTHS, random_model, standard_job, warm_page_cache

STEPS, ROUNDS = 3, 2


def fastest_update(output: Path, job: Figures, ranks: int, threads: int) -> Figures:
    mpirun = ["mpirun", "-n", ranks, "--bind-to", "none"]
    if "Open MPI" in run("mpirun", "--version").stdout:
        mpirun += ["--allow-run-as-root", "--oversubscribe"]
    options = job | {"output": output, "threads": threads, "device": "cpu", "precision": "f32"}
    words = [word for name, value in options.items() for word in ["--" + name.replace("_", "-"), value]]
    run(*(mpirun if ranks > 1 else []), BUILD / "oneway", "train", *words, "--no-shuffle", "--overwrite")
    updates = [json.loads(line) for line in (output / "metrics.jsonl").read_text().splitlines()]
    return min(updates[1:], key=lambda update: update["seconds"])


def two_ranks(work: Path) -> Figures:
    if not shutil.which("mpirun"):
        raise Skipped("there is no mpirun; run `bash scripts/install-deps.sh mpi`")
    model = random_model("135m")
    job = standard_job(work, model, STEPS)
    warm_page_cache(model)
    runs: dict[str, Figures] = {}
    for ranks, threads in [(1, 1), (2, 1), (1, 2)] * ROUNDS:
        name, update = f"{ranks} × {threads}", fastest_update(work / "out", job, ranks, threads)
        runs[name] = min(runs.get(name, update), update, key=lambda best: best["seconds"])
    print_table(
        f"LoRA of rank 16 on the 135m shape in f32, {sum(LENGTHS):,} tokens per update.",
        ["ranks × threads", "tokens/s", "each rank's tokens", "rank 0's peak memory", "ratio"],
        [
            [
                name,
                f"{update['tokens'] / update['seconds']:.1f}",
                " + ".join(map(str, update.get("rank_tokens", [update["tokens"]]))),
                mebibytes(update["peak_bytes"]),
                f"{runs['1 × 1']['seconds'] / update['seconds']:.2f}×",
            ]
            for name, update in runs.items()
        ],
    )
    return {"runs": runs}
