"""Reading and tokenizing JSONL text, against the tokenizers library."""

from pathlib import Path

from harness import Figures, mebibytes, oneway, print_table, script
from inputs import real_model

TEXT_BYTES = 100_000_000


def against_tokenizers(work: Path) -> Figures:
    model, data = real_model(), work / "text.jsonl"
    words = script("make_text.py", model / "tokenizer.json", data, TEXT_BYTES).json()["distinct_words"]
    size = data.stat().st_size
    ours = oneway("plan", json=True, model=model, data=data, scratch=work)
    theirs = script("peer_tokenizer.py", model / "tokenizer.json", data)
    peer = theirs.json()
    runs = {
        "oneway plan, the whole process": {"seconds": ours.seconds, "peak_bytes": ours.peak_bytes},
        "tokenizers, the whole process": {"seconds": theirs.seconds, "peak_bytes": theirs.peak_bytes},
        "tokenizers, encode_batch_fast alone": {"seconds": peer["seconds"], "peak_bytes": theirs.peak_bytes},
    }
    print_table(
        f"{size / 1e6:.0f} MB of generated JSONL text: {words:,} distinct words, {peer['tokens']:,} tokens of "
        "SmolLM2's. oneway's time includes parsing, packing, and `plan`'s probes of disk and processor.",
        ["run", "time", "MB/s", "peak memory", "against encode_batch_fast"],
        [
            [
                name,
                f"{run['seconds']:.2f} s",
                f"{size / 1e6 / run['seconds']:.1f}",
                mebibytes(run["peak_bytes"]),
                f"{peer['seconds'] / run['seconds']:.2f}×",
            ]
            for name, run in runs.items()
        ],
    )
    return {"bytes": size, "tokens": peer["tokens"], "distinct_words": words, "runs": runs}
