"""The measurements of `make gpu-check`, on random models: gpu_speed.py SECONDS [simulated]

A run's speed is that of its fastest update after the first. What does not fit in the seconds is left out, and named.
"""

import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

from harness import BUILD, HERE, Figures, print_table
from inputs import SHAPES, Shape

GIB = 1 << 30
REFUSED = 2  # oneway's exit status
BACKENDS = ["math", "flash", "cudnn"]
HEADS = ["", "tokens/s", "GiB in", "GiB out", "bus GiB/s", "stalled", "schedule"]
TINY = Shape(128, 64, 2, 2, 1, 64, False)


class NoResult(Exception):
    """Why a row has no figures."""


@dataclass
class Check:
    work: Path
    end: float  # by time.monotonic()
    simulated: bool
    failures: list[str] = field(default_factory=list)

    def run(self, *words: object, is_ours: bool = True) -> subprocess.CompletedProcess[str]:
        command = [str(word) for word in words]
        try:
            done = subprocess.run(
                command, capture_output=True, text=True, check=False, timeout=max(self.end - time.monotonic(), 0.01)
            )
        except subprocess.TimeoutExpired:
            raise NoResult("out of time") from None
        if done.returncode == 0:
            return done
        if is_ours and done.returncode != REFUSED:
            self.failures.append(f"{' '.join(command)} exited {done.returncode}:\n{done.stderr[-2000:]}")
        raise NoResult((done.stderr.strip().splitlines() or [f"exited {done.returncode}"])[-1][:200])

    def timed(self, value: float, form: str) -> str:
        """The simulator's times mean nothing."""
        return "-" if self.simulated else format(value, form)

    def model(self, shape: Shape) -> Path:
        """Replaces the previous one."""
        folder = self.work / "model"
        shutil.rmtree(folder, ignore_errors=True)
        self.run(BUILD / "bench_make_inputs", "model", folder, *shape[:-1], "tied" if shape.tied else "untied")
        return folder


@dataclass
class Job:
    check: Check
    shape: Shape
    records: int
    length: int
    steps: int = 3
    rows: list[list[str]] = field(default_factory=list)

    def __post_init__(self) -> None:
        if self.check.simulated:
            self.records, self.length, self.steps = 2, 6, 2

    def data(self) -> Path:
        path = self.check.work / "data.jsonl"
        lengths = [self.length] * self.records
        self.check.run(BUILD / "bench_make_inputs", "records", path, self.shape.vocabulary, 0, *lengths)
        return path

    def train(self, *options: object) -> Figures:
        work = self.check.work
        done = self.check.run(
            *[BUILD / "oneway", "train", "--device", "cuda", "--model", work / "model", "--data", self.data()],
            *["--output", work / "out", "--overwrite", "--scratch", work, "--no-share-prefix"],
            *["--steps", self.steps, "--batch-size", self.records, *options],
        )
        updates = [json.loads(line) for line in (work / "out/metrics.jsonl").read_text().splitlines()]
        if any("loss" not in update for update in updates):
            self.check.failures.append(f"an update was not finite with {options}")
        said = {line.split(":")[0]: line for line in done.stderr.splitlines()}
        schedule = said.get("memory", "").partition("; ")[2] + "; " + said.get("compute", "").partition("), ")[2]
        return min(updates[1:], key=lambda update: update["seconds"]) | {"schedule": schedule.split(" (")[0]}

    def row(self, name: str, *options: object) -> Figures | None:
        try:
            update = self.train(*options)
        except NoResult as why:
            self.rows.append([name, *[""] * 5, str(why)])
            return None
        timed, seconds = self.check.timed, update["seconds"]
        moved = [update["bytes_in"] / GIB, update["bytes_out"] / GIB]
        self.rows.append(
            [
                name,
                timed(update["tokens"] / seconds, ",.0f"),
                *[f"{amount:.2f}" for amount in moved],
                timed(sum(moved) / seconds, ".1f"),
                timed(update["stall_seconds"] / seconds, ".0%"),
                update["schedule"],
            ]
        )
        return update

    def peer_row(self) -> None:
        try:
            words = ["train", self.check.work / "model", self.data(), self.records, self.steps]
            result = peer(self.check, *words)
            speed = self.check.timed(self.records * self.length / min(result["seconds"][1:]), ",.0f")
            remark = "resident, and recomputed" if result["recomputed"] else "resident"
        except NoResult as why:
            speed, remark = "", str(why)
        self.rows.append(["PyTorch + PEFT", speed, *[""] * 4, remark])

    def print(self, title: str) -> None:
        shape = self.shape
        print_table(
            f"{title}: a LoRA of rank 16 on {shape.blocks} blocks of width {shape.hidden}, with "
            f"{self.records} records of {self.length} tokens in an update",
            HEADS,
            self.rows,
        )


def peer(check: Check, *words: object) -> Figures:
    if check.simulated:
        raise NoResult("PyTorch cannot use the simulator")
    return json.loads(check.run(sys.executable, HERE / "gpu_peer.py", *words, is_ours=False).stdout.splitlines()[-1])


def block_bytes(shape: Shape) -> int:
    keys = shape.hidden // shape.heads * shape.kv_heads
    return 2 * shape.hidden * (2 * shape.hidden + 2 * keys + 3 * shape.feed_forward)


def offloading(check: Check, shape: Shape, card: Figures, records: int) -> Figures | None:
    """Returns the resident update."""
    job = Job(check, shape, records, 512)
    resident = job.row("resident", "--offload", "none")
    simplex = job.row("simplex", "--offload", "simplex")
    duplex = job.row("duplex, overlapped", "--offload", "duplex")
    if simplex and duplex:
        up, down = card["upload_bytes_per_second"], card["download_bytes_per_second"]
        seconds = max(duplex["bytes_in"] / up + duplex["bytes_out"] / down, simplex["seconds"])
        remark = "computed, not run: the slower of simplex, and of duplex's transfers in turn at the bus's rates"
        job.rows.append(["duplex, serial, at best", check.timed(duplex["tokens"] / seconds, ",.0f"), *[""] * 4, remark])
    job.print("Offloading")
    return resident


def attention_alone(check: Check) -> None:
    tokens, sizes = (8, ["64"]) if check.simulated else (4096, ["64", "128"])
    rows = []
    for name in [*BACKENDS, "PyTorch's flash SDPA"]:
        try:
            program = BUILD / "bench_gpu_attention"
            results = (
                {size: json.loads(check.run(program, name, tokens, size).stdout) for size in sizes}
                if name in BACKENDS
                else peer(check, "attention", tokens, *sizes)
            )
            rows.append([name, *[check.timed(1000 * part, ".2f") for size in sizes for part in results[size].values()]])
        except NoResult as why:
            rows.append([name, str(why), *[""] * (2 * len(sizes) - 1)])
    print_table(
        f"Causal attention alone, in ms: {tokens} tokens, 32 heads and 8 of keys. Ours reads and writes f32, and "
        "PyTorch bf16",
        ["", *[f"{way}, heads of {size}" for size in sizes for way in ("forward", "backward")]],
        rows,
    )


def attention_in_training(check: Check, shape: Shape) -> None:
    job = Job(check, shape, 2, 4096)
    for backend in BACKENDS:
        job.row(backend, "--attention", backend)
    job.peer_row()
    job.print("Attention in training")


def large_model(check: Check, compute_seconds: float, write_seconds: float) -> None:
    """The seconds are the smaller model's, for each byte of weights: to train it on one token, and to write it."""
    full, tokens, cap = TINY if check.simulated else SHAPES["8b"], 16384, 4 * GIB
    ends, inputs = 4 * full.vocabulary * full.hidden, 4 * tokens * full.hidden
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    limits = {
        "the model": full.blocks,
        "the disk": (shutil.disk_usage(check.work).free - ends - 2 * GIB) / block_bytes(full),
        "RAM": (memory / 2 - ends) / (block_bytes(full) + inputs),
        # It is written once, then loaded by four runs of two updates, which take half as long again if they recompute.
        "time": (0.7 * (check.end - time.monotonic()) / (12 * tokens * compute_seconds + 5 * write_seconds) - ends)
        / block_bytes(full),
    }
    if not check.simulated:
        free = check.run("nvidia-smi", "--query-gpu=memory.free", "--format=csv,noheader,nounits").stdout.split()
        limits["the resident run"] = (min(map(int, free)) * 2**20 - ends - 3 * GIB) / block_bytes(full)
    limit = min(limits, key=lambda name: limits[name])
    shape = full._replace(blocks=max(int(limits[limit]), 2))
    check.model(shape)
    job = Job(check, shape, tokens // 2048, 2048, steps=2)
    # Room for the weights and each block's input as well, but not for keeping whole blocks' activations.
    roomy = cap + ends + shape.blocks * (block_bytes(full) + inputs)
    # Of a card with 4 GiB, the driver takes the rest.
    capped = job.row("simplex in 4 GiB", "--offload", "simplex", "--device-memory", "3.25G")
    resident = job.row("resident, recomputed", "--offload", "none", "--device-memory", f"{roomy >> 20}M")
    job.row("resident, all of the GPU", "--offload", "none")
    job.peer_row()
    name = "In place of the 8B shape" if check.simulated else "The 8B shape"
    job.print(name if shape == full else f"{name}, cut short to suit {limit}")
    if capped and resident:
        share = check.timed(resident["seconds"] / capped["seconds"], ".0%")
        print(f"Speed in 4 GiB, against the resident run with recomputation: {share}\n", flush=True)


def measure(check: Check) -> None:
    devices = json.loads(check.run(BUILD / "oneway", "doctor", "--json").stdout)["devices"]
    card = next((device for device in devices if "upload_bytes_per_second" in device), None)
    if not card:
        raise NoResult("oneway can use no GPU")
    up, down = (check.timed(card[f"{way}_bytes_per_second"] / GIB, ".1f") for way in ("upload", "download"))
    print(f"{card['card']}. Its bus, in GiB/s: {up} up, {down} down.")
    print("In the tables, in and out are an update's weights, and the bus's rate is their mean over the update.\n")
    shape = TINY if check.simulated else SHAPES["1b"]
    start, weights = time.monotonic(), shape.blocks * block_bytes(shape)
    check.model(shape)
    write_seconds = (time.monotonic() - start) / weights
    offloading(check, shape, card, 1)
    resident = None if check.simulated else offloading(check, shape, card, 16)
    attention_alone(check)
    attention_in_training(check, shape)
    large_model(check, resident["seconds"] / resident["tokens"] / weights if resident else math.inf, write_seconds)


def main(seconds: str, mode: str = "") -> None:
    parent = Path(os.environ.get("ONEWAY_BENCH_MODELS", BUILD)).expanduser()
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=parent) as work:
        check = Check(Path(work), time.monotonic() + int(seconds), mode == "simulated")
        try:
            measure(check)
        except NoResult as why:
            check.failures.append(f"The measurements ended early: {why}")
    if check.failures:
        sys.exit("\n".join(check.failures))


if __name__ == "__main__":
    main(*sys.argv[1:])
