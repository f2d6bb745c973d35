"""Copies a compilation database, keeping one command for each source, and prints the sources.

The kernels are compiled once for each instruction set, and clang-tidy would check every compilation.
The one kept is the last, which is for the widest vectors.
"""

import json
import sys
from pathlib import Path


def is_own_c(file: Path, build: Path) -> bool:
    """Not the simulator's C++, nor a file that the build wrote."""
    return file.suffix == ".c" and not file.resolve().is_relative_to(build.resolve())


def main(source: Path, destination: Path) -> None:
    commands = json.loads((source / "compile_commands.json").read_text())
    by_file = {command["file"]: command for command in commands if is_own_c(Path(command["file"]), source)}
    destination.mkdir(parents=True, exist_ok=True)
    (destination / "compile_commands.json").write_text(json.dumps(list(by_file.values())))
    for name in sorted(by_file):
        print(Path(name).resolve().relative_to(Path.cwd()))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
