"""Matrix products and attention, against other libraries'."""

import sys
from functools import cache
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


def attention(_work: Path) -> Figures:
    def measure() -> list[tuple[float, float]]:
        sizes = (n for size in TOKENS_AND_HEADS for n in size)
        theirs = script("peer_kernels.py", "sdpa", HEAD_SIZE, *sizes).json()
        ours = [
            run(BUILD / "bench_attention", "flash", tokens, heads, heads, HEAD_SIZE, thread_count()).json()
            for tokens, heads in TOKENS_AND_HEADS
        ]
        return [
            (own["forward_seconds"] + own["backward_seconds"], sdpa) for own, sdpa in zip(ours, theirs, strict=True)
        ]

    rounds = [measure() for _ in range(ROUNDS)]
    cases = [
        {
            "tokens": tokens,
            "heads": heads,
            "seconds": min(each[i][0] for each in rounds),
            "sdpa": min(each[i][1] for each in rounds),
        }
        for i, (tokens, heads) in enumerate(TOKENS_AND_HEADS)
    ]
    print_table(
        f"Causal attention in f32, forward and backward, with heads of {HEAD_SIZE}.",
        ["tokens", "heads", "oneway flash", "PyTorch SDPA", "ratio"],
        [
            [
                f"{case['tokens']:,}",
                case["heads"],
                f"{1e3 * case['seconds']:,.1f} ms",
                f"{1e3 * case['sdpa']:,.1f} ms",
                f"{case['sdpa'] / case['seconds']:.2f}×",
            ]
            for case in cases
        ],
    )
    return {"cases": cases}
