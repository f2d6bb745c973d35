"""Times the tokenizers library's fastest batch encoding, and prints JSON: peer_tokenizer.py TOKENIZER.json DATA"""

import json
import sys
import time
from itertools import islice

from tokenizers import Tokenizer

BATCH = 1000  # enough to fill the threads; all the encodings at once would take gigabytes


def main(tokenizer_file: str, data: str) -> None:
    tokenizer = Tokenizer.from_file(tokenizer_file)
    seconds, tokens = 0.0, 0
    with open(data, encoding="utf-8") as lines:
        while texts := [json.loads(line)["text"] for line in islice(lines, BATCH)]:
            start = time.perf_counter()
            encodings = tokenizer.encode_batch_fast(texts)
            seconds += time.perf_counter() - start
            tokens += sum(map(len, encodings))
    print(json.dumps({"seconds": seconds, "tokens": tokens}))


if __name__ == "__main__":
    main(*sys.argv[1:])
