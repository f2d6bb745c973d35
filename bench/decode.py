"""Decoding, against llama.cpp built for this processor and against transformers."""

import sys
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

from harness import Figures, Skipped, oneway, print_table, script, write_jsonl
from inputs import LARGER_REAL_MODEL, real_model

# By the number of sequences: how often the sides take turns, and each sequence's tokens.
ROUNDS, TOKENS = {1: 2, 64: 1}, {1: 256, 64: 32}


def own_speed(model: Path, sequences: int, work: Path, precision: str) -> float:
    """Leaves out the time of a run that only loads the model and reads the prompts.

    That is the faster of two, since a slow one would flatter the result.
    """
    prompts = ({"prompt": ", ".join(map(str, range(n, n + 4))) + ","} for n in range(10, 10 + sequences))
    job = {"model": model, "data": write_jsonl(work / "prompts.jsonl", prompts), "batch_size": sequences}
    before, long, after = (
        oneway("generate", raw=True, temperature=0, json=True, max_new_tokens=tokens, precision=precision, **job)
        for tokens in [1, 1 + TOKENS[sequences], 1]
    )
    made = sum(len(line["token_ids"]) for line in long.json_lines()) - sequences
    return made / (long.seconds - min(before.seconds, after.seconds))


def peer_speed(peer: str, model: Path, sequences: int) -> float:
    return script("peer_decode.py", peer, model, sequences, TOKENS[sequences]).json()


def race(ours: Callable[[], float], theirs: Callable[[], float], turns: int) -> tuple[float, float]:
    rounds = [(ours(), theirs()) for _ in range(turns)]
    return max(own for own, _ in rounds), max(other for _, other in rounds)


def against_peers(work: Path) -> Figures:
    if not find_spec("llama_cpp"):
        raise Skipped(f"run: {sys.executable} -m pip install --no-binary llama-cpp-python llama-cpp-python")
    folder = real_model(LARGER_REAL_MODEL)
    rows: list[tuple[str, int, str, float, float]] = []

    def compare(name: str, model: Path, sequences: int, peer: str) -> None:
        precision = "f32" if peer == "transformers" else "auto"  # as that peer has it
        speeds = race(
            lambda: own_speed(model, sequences, work, precision),
            lambda: peer_speed(peer, model, sequences),
            ROUNDS[sequences],
        )
        rows.append((name, sequences, peer, *speeds))

    for dtype in ["q8_0", "q4_0", "f16"]:
        oneway("export", model=folder, format="gguf", type=dtype, output=work / f"{dtype}.gguf", device=None)
        for sequences in TOKENS:
            compare(dtype, work / f"{dtype}.gguf", sequences, "llama.cpp")
    compare("bf16", folder, max(TOKENS), "transformers")
    print_table(
        f"Tokens/s of {LARGER_REAL_MODEL}, over all sequences.",
        ["weights", "sequences", "peer", "oneway", "the peer", "ratio"],
        [[*case, f"{own:.1f}", f"{other:.1f}", f"{own / other:.2f}×"] for *case, own, other in rows],
    )
    return {"rows": rows}
