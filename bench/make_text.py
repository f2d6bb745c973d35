"""Writes JSONL text whose words follow Zipf's law: make_text.py TOKENIZER.json OUTPUT BYTES

The common words are the whole words of a byte-level vocabulary, in its order. The long tail is of made-up compounds,
numbers and accented words, which take several tokens each, so that a cache of words cannot hold them all.
"""

import json
import random
import sys
from pathlib import Path

import numpy

LEXICON_SIZE = 500_000
ZIPF_EXPONENT = 1.1
SEPARATORS = {" ": 0.87, ", ": 0.06, ". ": 0.05, ".\n\n": 0.01, "'s ": 0.006, " — ": 0.004}
RECORD_WORDS = (30, 900)


def lexicon(tokenizer_file: Path) -> list[str]:
    vocabulary = json.loads(tokenizer_file.read_text(encoding="utf-8"))["model"]["vocab"]
    tokens = sorted(vocabulary, key=vocabulary.get)
    words = [token[1:] for token in tokens if token[0] == "Ġ" and token[1:].isascii() and token[1:].isalpha()]
    endings = [token for token in tokens if token.isascii() and token.isalpha() and token.islower() and len(token) < 6]
    rng, known = random.Random(0), dict.fromkeys(words)
    while len(known) < LEXICON_SIZE:
        kind, compound = rng.random(), rng.choice(words) + rng.choice(endings)
        number = str(rng.randrange(10 ** rng.randint(2, 6)))
        known[number if kind < 0.1 else compound.replace("e", "é") if kind < 0.15 else compound] = None
    return list(known)


def main(tokenizer_file: str, output: str, size: str) -> None:
    rng = numpy.random.default_rng(0)
    words = numpy.array(lexicon(Path(tokenizer_file)), dtype=object)
    separators = numpy.array(list(SEPARATORS), dtype=object)
    cumulative = numpy.cumsum(numpy.arange(3, len(words) + 3) ** -ZIPF_EXPONENT)
    used = numpy.zeros(len(words), dtype=bool)
    with open(output, "wb") as file:
        while file.tell() < int(size):
            count = rng.integers(*RECORD_WORDS)
            ranks = numpy.searchsorted(cumulative, rng.random(count) * cumulative[-1])
            used[ranks] = True
            text = "".join(words[ranks] + rng.choice(separators, count, p=list(SEPARATORS.values())))
            file.write(json.dumps({"text": text.strip()}, ensure_ascii=False).encode() + b"\n")
    print(json.dumps({"distinct_words": int(used.sum())}))


if __name__ == "__main__":
    main(*sys.argv[1:])
