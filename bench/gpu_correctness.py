"""The steps of gpu_check.py that pass or fail."""

import json
import math
import os
import shutil
import struct
from array import array
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from gpu_runs import (
    GIB,
    QWEN3_8B,
    SIMULATED,
    Table,
    devices,
    failures,
    gpu_peer,
    job_of,
    on_card,
    random_model,
    sized,
    train,
)
from gpu_speed import Speeds
from harness import BUILD, Failed, Figures, Skipped, run

ADAPTER = "adapter_model.safetensors"
# Relative, of the loss and of the worst matrix of gradients, against PyTorch in f32.
TOLERANCES = {"f32": (1e-4, 2e-3), "bf16": (5e-3, 5e-2)}
RATE = 1024  # so that a step of SGD is not lost in the weights' last bits


def step_doctor() -> None:
    if shutil.which("nvidia-smi") and not SIMULATED:
        query = "name,driver_version,memory.total,pcie.link.gen.max,pcie.link.width.max"
        print(run("nvidia-smi", f"--query-gpu={query}", "--format=csv").stdout)
    print((BUILD / "about.txt").read_text())
    try:
        said = run(BUILD / "oneway", "doctor", "--attention", "flash").stdout
    except Failed as why:
        print(why.stdout)
        raise
    print(said)
    if "\ncuda: not available" in said:
        raise Failed("oneway can use no GPU")


def read_tensors(path: Path) -> dict[str, array]:
    """Of a safetensors file in f32."""
    data = path.read_bytes()
    start = 8 + struct.unpack_from("<Q", data)[0]
    spans = {name: about.get("data_offsets") for name, about in json.loads(data[8:start]).items()}
    return {name: array("f", data[start + span[0] : start + span[1]]) for name, span in spans.items() if span}


def worst_error(actual: dict[str, array], expected: dict[str, array]) -> float:
    errors = [math.dist(actual[name], right) / math.hypot(*right) for name, right in expected.items()]
    return math.inf if any(map(math.isnan, errors)) else max(errors)


def compare(job: Figures, start: Path, theirs: Figures, precision: str) -> list[object]:
    update = train(**job, adapter=start, precision=precision, steps=1, optimizer="sgd", lr=RATE, max_grad_norm=0)
    before, after = read_tensors(start / ADAPTER), read_tensors(update["output"] / ADAPTER)
    ours = {
        name: array("f", ((b - a) / RATE for b, a in zip(before[name], after[name], strict=True))) for name in before
    }
    errors = abs(update["loss"] / theirs["f32"] - 1), worst_error(ours, read_tensors(start / "f32.safetensors"))
    right = all(error <= most for error, most in zip(errors, TOLERANCES[precision], strict=True))
    if not right:
        failures.append(f"in {precision}, the errors of the loss and the gradients are over {TOLERANCES[precision]}")
    return [f"{update['loss']:.6f}", *(f"{error:.1e}" for error in errors), "ok" if right else "WRONG"]


def step_parity() -> None:
    model = random_model(QWEN3_8B, 2)
    job, start = job_of(model, 2, 512), model.with_name("start")
    missing = None
    try:
        if not (start / "losses.json").exists():  # an earlier build's turn may have left it
            losses = gpu_peer("gradient", model, job["data"], start)
            (start / "losses.json").write_text(json.dumps(losses))
        theirs = json.loads((start / "losses.json").read_text())
        table = Table("Against PyTorch in f32, as relative errors:", "loss", "its error", "the worst gradient's", "")
        for precision in TOLERANCES:
            table.row(f"oneway in {precision}", partial(compare, job, start, theirs, precision), precision == "bf16")
        own_error = worst_error(*(read_tensors(start / f"{name}.safetensors") for name in ("bf16", "f32")))
        loss = theirs["bf16"]
        table.show("PyTorch in bf16", f"{loss:.6f}", f"{abs(loss / theirs['f32'] - 1):.1e}", f"{own_error:.1e}", "")
    except Skipped as why:
        missing = why
    speeds = Speeds(job_of(model, 2, 2048))
    speeds.ours("oneway")
    speeds.peer()
    if missing and not failures:
        raise Skipped(f"\nNothing was compared with PyTorch ({missing}).")


def run_tests(program: str, *words: str) -> str:
    """Returns a line for the report."""
    name = " ".join([program, *words])
    try:
        done = run(BUILD / program, *words)
    except Failed as why:
        failures.append(str(why))
        return f"FAILED: {name}"
    if "[       OK ]" not in done.stdout:
        failures.append(f"{name} ran no test")
    return f"ok: {name}"


def step_operations() -> None:
    """The CPU makes the results to compare with, which takes most of the time, so several run at once."""
    slowest_first = ["linear", "linear_back", "weight_grad", "attention", "attention_back", "head*", "d*"]
    others = ["b*", "c*", "e*", "g*", "j*", "m*", "r*", "s*"]
    real = [(pattern, "real") for pattern in sized(slowest_first + others, ["route", "dispatch", "combine"])]
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    card = devices()[-1].get("free_bytes", 0)
    with ThreadPoolExecutor(max(min(os.cpu_count() or 1, memory // (8 * GIB), card // (3 * GIB)), 1)) as pool:
        for line in pool.map(lambda words: run_tests("test_cuda_ops", *words), [(sized("*", "rope*"),), *real]):
            print(line)
    if not SIMULATED:
        for name in ("blocks", "delta", "flash", "fusion", "products", "watchdog"):
            print(run_tests(f"test_cuda_{name}"))
        for words in (("test_cuda_experts",), ("test_cuda_scaled",), ("test_cuda_scaled", "real")):
            print(run_tests(*words))


def step_goldens() -> None:
    for pattern in sized(["*"], ["bf16*", "images*"]):
        print(run_tests("test_cuda_training", pattern))
    print(run_tests("test_cuda_vision", sized("*", "bf16*")))


def step_schedules() -> None:
    job = job_of(random_model(QWEN3_8B, 2), 4, 512) | {"pack_tokens": sized(1024, 6), "steps": 2}
    minimum = on_card("plan", **job, json=True).json()["min_device_bytes"]
    schedules: dict[str, Figures] = {
        "resident": {"offload": "none"},
        "simplex": {"offload": "simplex"},
        "duplex": {"offload": "duplex"},
        "the minimum of VRAM": {"device_memory": f"{math.ceil(minimum / 2**20) + 1}M"},
    }
    results = []

    def adapter_of(options: Figures) -> list[object]:
        update = train(**job | options)
        results.append((update["output"] / ADAPTER).read_bytes())
        if results[-1] != results[0]:
            failures.append(f"the adapter differs with {options}")
        return ["equal" if results[-1] == results[0] else "DIFFERENT", update["schedule"]]

    table = Table("The adapter after two updates, against the first row's:", "bytes", "schedule")
    for name, options in schedules.items():
        table.row(name, partial(adapter_of, options))


def step_sanitizer() -> None:
    """The driver's errors are not the sanitizer's to report: a kernel is looked for in each module in turn."""
    places = os.pathsep.join([os.environ.get("PATH", ""), os.environ.get("CUDA_HOME", "/usr/local/cuda") + "/bin"])
    sanitizer = shutil.which("compute-sanitizer", path=places)
    if not sanitizer or SIMULATED:
        raise Skipped("This needs compute-sanitizer and a GPU.")
    checks = [
        ("memcheck", BUILD / "test_cuda_training", "an_interrupted*"),
        ("memcheck", BUILD / "test_cuda_ops", "attention*"),
        ("racecheck", "--kernel-name", "kns=ow_", BUILD / "test_cuda_training", "flash*"),
        ("racecheck", "--kernel-name", "kns=ow_", BUILD / "test_cuda_fusion"),
        ("racecheck", "--kernel-name", "kns=ow_delta", BUILD / "test_cuda_ops", "delta*"),
        ("racecheck", "--kernel-name", "kns=ow_", BUILD / "test_cuda_experts", "products_are*"),
    ]

    def check(words: tuple[object, ...]) -> None:
        options = ["--report-api-errors", "no", "--error-exitcode", "1", "--print-limit", "10"]
        try:
            run(sanitizer, *options, "--tool", *words)
            print(f"ok: {words[0]} on {words[-1]}")
        except Failed as why:
            print(f"FAILED: {words[0]} on {words[-1]}\n{why.stdout[-4000:]}")
            failures.append(str(why))

    with ThreadPoolExecutor(len(checks)) as pool:
        list(pool.map(check, checks))
