"""Draws speed and peak memory against PEFT as an SVG: chart.py RESULTS.json > speed.svg"""

import json
import sys
from pathlib import Path

from harness import MIB, Figures

PANELS = {"speed-135m": "135M", "speed-1b": "1.1B"}
WIDTH, ROW, BAR_HEIGHT, LONGEST_BAR = 760, 24, 16, 205
LABEL_END, SPEED_START, MEMORY_START = 150, 160, 470
# Middle tones, which show on white and on black alike.
INK, THEIRS, OURS = "#767f89", "#9aa2ab", "#2f81f7"


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}"{style}>{words}</text>'


def bar(x: float, y: float, share: float, colour: str, label: str) -> list[str]:
    length = share * LONGEST_BAR
    return [
        f'<rect x="{x}" y="{y - 13}" width="{length:.1f}" height="{BAR_HEIGHT}" rx="2" fill="{colour}"/>',
        text(x + length + 6, y, label),
    ]


def panel(title: str, runs: dict[str, Figures], top: int) -> list[str]:
    bold, right = ' font-weight="bold"', ' text-anchor="end"'
    parts = [
        text(LABEL_END, top, f"LoRA, {title}", bold + right),
        text(SPEED_START, top, "tokens per second", bold),
        text(MEMORY_START, top, "peak memory", bold),
    ]
    fastest = max(run["tokens_per_second"] for run in runs.values())
    largest = max(run["peak_bytes"] for run in runs.values())
    for row, (name, run) in enumerate(runs.items(), 1):
        y, colour = top + row * ROW, OURS if name.startswith("oneway") else THEIRS
        speed, peak = run["tokens_per_second"], run["peak_bytes"]
        label = f"{speed:,.{0 if speed >= 100 else 1}f}" + (f" ({run['ratio']:.1f}×)" if "ratio" in run else "")
        parts.append(text(LABEL_END, y, name, right))
        parts += bar(SPEED_START, y, speed / fastest, colour, label)
        parts += bar(MEMORY_START, y, peak / largest, colour, f"{peak / MIB:,.0f} MiB")
    return parts


def draw(results: Figures) -> str:
    parts, top = [], ROW
    for section in filter(results.__contains__, PANELS):
        runs = dict(results[section]["runs"])
        if capped := results.get(section.replace("speed", "memory")):
            runs["oneway f32, capped"] = capped
        parts += panel(PANELS[section], runs, top)
        top += (len(runs) + 2) * ROW
    height = top - ROW - BAR_HEIGHT // 2
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" '
            f'role="img" font-family="Helvetica, Arial, sans-serif" font-size="13" fill="{INK}">',
            "<title>Training speed and peak memory of oneway and of tuned PEFT</title>",
            *parts,
            "</svg>\n",
        ]
    )


if __name__ == "__main__":
    sys.stdout.write(draw(json.loads(Path(sys.argv[1]).read_text())))
