"""Runs clang-tidy on the parts of a build that have changed since they last passed.

Usage: tidy.py BUILD_FOLDER CACHE_FOLDER, from the root of the checkout.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

TIDY = "clang-tidy-19"
EXTRA_FLAGS = ["-Wthread-safety", "-Wno-unknown-warning-option"]


def output_of(command: list[str], folder: Path) -> str:
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout


@dataclass
class Unit:
    """The source files that the build compiles as one, and the compiler with its flags."""

    sources: list[Path]
    command: list[str]

    @staticmethod
    def of(entry: dict[str, str]) -> Unit:
        words, file = shlex.split(entry["command"]), Path(entry["file"])
        is_unity = file.parent.name == "Unity"
        names = re.findall(r'#include "(.*)"', file.read_text()) if is_unity else [file]
        return Unit([Path(name) for name in names], words[: words.index("-o")])

    def join(self, folder: Path) -> Path:
        """Pastes the sources into one file, since some checks pass over included ones."""
        joined = folder / str(self.sources[0].relative_to(Path.cwd())).replace("/", "-")
        joined.write_text("".join(source.read_text() for source in self.sources))
        return joined

    def locate(self, line: int) -> str:
        """Where a line of the joined file came from."""
        for source in self.sources:
            length = source.read_text().count("\n")
            if line <= length:
                break
            line -= length
        return f"{source}:{line}"


def fingerprint(command: list[str], file: Path, build: Path) -> bytes:
    """Covers the flags and the checkout's files that it reads, wherever the checkout is."""
    rule = output_of([*command, "-M", str(file)], build).replace("\\\n", " ")
    digest = hashlib.sha256(" ".join(command).replace(str(Path.cwd()), "").encode())
    for name in shlex.split(rule)[1:]:
        path = (build / name).resolve()
        if path.is_relative_to(Path.cwd()):
            digest.update(path.read_bytes())
    return digest.digest()


def main() -> int:
    build, cache = Path(sys.argv[1]).resolve(), Path(sys.argv[2])
    scratch = build / "tidy"
    for folder in (cache, scratch):
        folder.mkdir(parents=True, exist_ok=True)
    config = Path(".clang-tidy").resolve()
    common = output_of([TIDY, "--version"], build).encode() + config.read_bytes()

    def passes(unit: Unit) -> bool:
        file = unit.join(scratch)
        stamp = cache / hashlib.sha256(common + fingerprint(unit.command, file, build)).hexdigest()
        if stamp.exists():
            return True
        command = [TIDY, "--quiet", f"--config-file={config}", str(file), "--", *unit.command[1:]]
        result = subprocess.run([*command, *EXTRA_FLAGS], capture_output=True, text=True)
        if result.returncode == 0:
            stamp.touch()
        else:
            place = re.compile(rf"{re.escape(str(file))}:(\d+)")
            report = result.stdout or result.stderr
            print(place.sub(lambda found: unit.locate(int(found[1])), report), flush=True)
        return result.returncode == 0

    units = map(Unit.of, json.loads((build / "compile_commands.json").read_text()))
    written = [unit for unit in units if not unit.sources[0].is_relative_to(build)]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        failures = list(pool.map(passes, written)).count(False)
    files = sum(len(unit.sources) for unit in written)
    print(f"clang-tidy: {len(written) - failures} of {len(written)} targets pass ({files} files)")
    return 1 if failures or not written else 0


if __name__ == "__main__":
    sys.exit(main())
