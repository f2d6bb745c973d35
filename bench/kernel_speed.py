"""Matrix products, attention and the gated delta rule, against other libraries'."""

import sys
from collections.abc import Callable
from functools import cache
from math import inf
from pathlib import Path

from harness import BUILD, HOME, Figures, print_table, run, script, thread_count
from inputs import LENGTHS, SHAPES

PRODUCTS = [
    (sum(LENGTHS), n, k)
    for shape in [SHAPES["135m"], SHAPES["1b"]]
    for n, k in [(shape.hidden, shape.hidden), (shape.feed_forward, shape.hidden), (shape.hidden, shape.feed_forward)]
]
DIRECTIONS = {"linear": "forward", "linear_back": "transposed"}
HEAD_SIZE = 64
ROUNDS = 2  # the libraries take turns, so that a slow spell of the machine does not fall on one of them
TOKENS_AND_HEADS = [(512, 32), (4096, 8), (16384, 2)]
DELTA_HEAD_SIZE, DELTA_KEY_HEADS = 128, 16
DELTA_TOKENS_AND_HEADS = [(256, 16), (1024, 32), (4096, 16)]


@cache
def peak_gflops() -> float:
    """Of f32 multiply-adds, on all threads."""
    return run(BUILD / "bench_gemm", thread_count(), "f32", 1, 64, 64).json_lines()[0]["gflops"]


def numpy_from_pypi() -> Path:
    """PyPI's numpy brings OpenBLAS, while the one beside PyTorch may be linked to MKL."""
    folder = HOME / f"numpy-{sys.implementation.cache_tag}"
    if not (folder / "threadpoolctl.py").exists():
        run(sys.executable, "-m", "pip", "install", "--quiet", "--target", folder, "numpy", "threadpoolctl")
    return folder


def gemm(_work: Path) -> Figures:
    sizes = [size for product in PRODUCTS for size in product]
    numpy_folder = numpy_from_pypi()
    rounds = []
    for _ in range(ROUNDS):
        peak, *lines = run(BUILD / "bench_gemm", thread_count(), "f32", *sizes).json_lines()
        ours = [line for line in lines if line["product"] in DIRECTIONS]
        rounds.append(
            {"oneway": [line["seconds"] for line in ours]}
            | script("peer_kernels.py", "torch", *sizes).json()
            | script("peer_kernels.py", "numpy", *sizes, PYTHONPATH=str(numpy_folder)).json()
        )
    seconds = {
        library: [min(times) for times in zip(*(each[library] for each in rounds), strict=True)]
        for library in rounds[0]
    }
    gflops = {
        f"{line['n']} × {line['k']}, {DIRECTIONS[line['product']]}": {
            library: 2e-9 * line["m"] * line["n"] * line["k"] / times[i] for library, times in seconds.items()
        }
        for i, line in enumerate(ours)
    }
    rows = []
    for product, rates in gflops.items():
        own, *others = rates.values()
        rows.append(
            [
                product,
                *(f"{rate:.0f}" for rate in rates.values()),
                f"{own / max(others):.2f}×",
                f"{own / peak['gflops']:.0%}",
            ]
        )
    print_table(
        f"GFLOP/s in f32 on {PRODUCTS[0][0]:,} tokens; the measured peak is {peak['gflops']:.0f}. oneway's "
        "time includes widening bf16 weights; the others are given f32.",
        ["weights", *seconds, "against the best", "share of peak"],
        rows,
    )
    return {"peak_gflops": peak["gflops"], "gflops": gflops}


def forward_and_backward(
    title: str,
    sides: list[str],
    tokens_and_heads: list[tuple[int, int]],
    own: Callable[[int, int], list[object]],
    peer_job: list[object],
) -> Figures:
    """`own` gives the command that times one size, and `peer_job` is a job of peer_kernels.py before its sizes."""
    peer = str(peer_job[0])
    cases = [{"tokens": tokens, "heads": heads, "seconds": inf, peer: inf} for tokens, heads in tokens_and_heads]
    for _ in range(ROUNDS):
        theirs = script("peer_kernels.py", *peer_job, *(n for size in tokens_and_heads for n in size)).json()
        for case, size, peer_seconds in zip(cases, tokens_and_heads, theirs, strict=True):
            ours = run(*own(*size), thread_count()).json()
            case["seconds"] = min(case["seconds"], ours["forward_seconds"] + ours["backward_seconds"])
            case[peer] = min(case[peer], peer_seconds)
    print_table(
        title,
        ["tokens", "heads", *sides, "ratio"],
        [
            [
                f"{case['tokens']:,}",
                case["heads"],
                f"{1e3 * case['seconds']:,.1f} ms",
                f"{1e3 * case[peer]:,.1f} ms",
                f"{case[peer] / case['seconds']:.2f}×",
            ]
            for case in cases
        ],
    )
    return {"cases": cases}


def attention(_work: Path) -> Figures:
    return forward_and_backward(
        f"Causal attention in f32, forward and backward, with heads of {HEAD_SIZE}.",
        ["oneway flash", "PyTorch SDPA"],
        TOKENS_AND_HEADS,
        lambda tokens, heads: [BUILD / "bench_attention", "flash", tokens, heads, heads, HEAD_SIZE],
        ["sdpa", HEAD_SIZE],
    )


def delta(_work: Path) -> Figures:
    return forward_and_backward(
        f"The gated delta rule in f32, forward and backward, with {DELTA_KEY_HEADS} key heads of {DELTA_HEAD_SIZE}.",
        ["oneway", "transformers, chunked"],
        DELTA_TOKENS_AND_HEADS,
        lambda tokens, heads: [BUILD / "bench_delta", tokens, heads, DELTA_KEY_HEADS, DELTA_HEAD_SIZE],
        ["delta", DELTA_HEAD_SIZE, DELTA_KEY_HEADS],
    )
