"""Draws the gauges of the recipe in docs/recipes.md. It needs only the standard library.

usage: make_gauges.py FOLDER
"""

import json
import math
import random
import struct
import sys
import zlib
from pathlib import Path

SIDE = 128
QUESTION = "Is the tank empty, half or full?"
ANGLES = {"empty": 160, "half": 90, "full": 20}  # of the needle, in degrees from the right


def png(rows: list[bytes]) -> bytes:
    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = struct.pack(">IIBBBBB", SIDE, SIDE, 8, 2, 0, 0, 0)
    pixels = zlib.compress(b"".join(b"\0" + row for row in rows))
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", pixels) + chunk(b"IEND", b"")


def gauge(level: str, draw: random.Random) -> bytes:
    """Each has its own colours, size and place, and its needle is up to 15 degrees off."""
    angle = math.radians(ANGLES[level] + draw.uniform(-15, 15))
    centre_x, centre_y, radius = draw.uniform(58, 70), draw.uniform(80, 96), draw.uniform(44, 54)
    paper = bytes(draw.randrange(215, 256) for _ in range(3))
    ink = bytes(draw.randrange(90) for _ in range(3))
    needle = bytes([draw.randrange(170, 256), draw.randrange(60), draw.randrange(60)])

    def colour(x: float, y: float) -> bytes:
        distance = math.hypot(x, y)
        along, across = x * math.cos(angle) + y * math.sin(angle), y * math.cos(angle) - x * math.sin(angle)
        if distance < 5 or (0 < along < 0.85 * radius and abs(across) < 2.5):
            return needle
        on_tick = distance > radius - 8 and abs(math.sin(4 * math.atan2(y, x))) < 0.1
        return ink if y > -2 and distance < radius and (distance > radius - 3 or on_tick) else paper

    return png([b"".join(colour(x - centre_x, centre_y - y) for x in range(SIDE)) for y in range(SIDE)])


def main() -> None:
    folder, draw = Path(sys.argv[1]), random.Random(0)
    (folder / "gauges").mkdir(parents=True, exist_ok=True)
    for name, each in {"gauges": 8, "gauges-test": 4}.items():
        with (folder / f"{name}.jsonl").open("w") as records:
            for number, level in enumerate(list(ANGLES) * each):
                image = f"gauges/{name}-{number}.png"
                (folder / image).write_bytes(gauge(level, draw))
                print(json.dumps({"images": [image], "prompt": QUESTION, "completion": level}), file=records)


if __name__ == "__main__":
    main()
