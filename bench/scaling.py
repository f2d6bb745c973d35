"""A model of an update on many cores: see scaling.c."""

import os
from pathlib import Path

from harness import BUILD, Figures, print_table, run
from inputs import random_model, standard_job

THREADS = [16, 64]
SHOWN = 8


def modelled(work: Path) -> Figures:
    job = standard_job(work, random_model("1b-4-layers"), 1)

    def operations(threads: int) -> list[Figures]:
        words = [BUILD / "bench_scaling", threads, job["model"], job["data"], job["batch_size"], work / f"{threads}"]
        return run(*words, environment=os.environ | {"ONEWAY_PROFILE": "1"}).json_lines()

    runs = {threads: operations(threads) for threads in [1, *THREADS]}
    alone = {line["operation"]: line["seconds"] for line in runs[1]}
    alone["all"] = sum(alone.values())
    for threads in THREADS:
        lines = sorted(runs[threads], key=lambda line: -line["on_equal_cores"])
        total = {key: sum(line[key] for line in lines) for key in lines[0] if key != "operation"}
        print_table(
            f"A model of one update of four blocks of 1b in f32 on {threads} threads. Imbalance is what dealing out "
            "the tasks adds to an even share; efficiency is against one thread.",
            ["operation", "barriers", "tasks", "time", "imbalance", "efficiency", "if half the cores are half as fast"],
            [
                [
                    line["operation"],
                    f"{line['barriers']:,}",
                    f"{line['tasks']:,}",
                    f"{1e3 * line['on_equal_cores']:,.0f} ms",
                    f"{threads * line['on_equal_cores'] / line['seconds'] - 1:.0%}",
                    f"{alone[line['operation']] / threads / line['on_equal_cores']:.0%}",
                    f"{alone[line['operation']] / (0.75 * threads) / line['on_unequal_cores']:.0%}",
                ]
                for line in [*lines[:SHOWN], total | {"operation": "all"}]
            ],
        )
    return {"runs": runs}
