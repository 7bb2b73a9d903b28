"""Runs clang-tidy on the files of a build that have changed since they last passed.

Usage: tidy.py BUILD_FOLDER CACHE_FOLDER, from the root of the checkout.
"""

from __future__ import annotations

import hashlib
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

TIDY = "clang-tidy-19"


def output_of(command: list[str], folder: str = ".") -> str:
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout


def fingerprint(entry: dict[str, str], build: Path, common: bytes) -> str:
    """Covers the flags and the checkout's files that it reads, wherever the checkout is."""
    words = shlex.split(entry["command"])
    flags = words[: words.index("-o")]
    rule = output_of([*flags, "-M", entry["file"]], entry["directory"]).replace("\\\n", " ")
    digest = hashlib.sha256(common + " ".join(flags).replace(str(Path.cwd()), "").encode())
    for name in shlex.split(rule)[1:]:
        path = (build / name).resolve()
        if path.is_relative_to(Path.cwd()):
            digest.update(path.read_bytes())
    return digest.hexdigest()


def main() -> int:
    build, cache = Path(sys.argv[1]).resolve(), Path(sys.argv[2])
    cache.mkdir(parents=True, exist_ok=True)
    common = output_of([TIDY, "--version"]).encode() + Path(".clang-tidy").read_bytes()

    def passes(entry: dict[str, str]) -> bool:
        stamp = cache / fingerprint(entry, build, common)
        if stamp.exists():
            return True
        flags = ["--extra-arg=-Wthread-safety", "--extra-arg=-Wno-unknown-warning-option"]
        command = [TIDY, "--quiet", "-p", str(build), *flags, entry["file"]]
        result = subprocess.run(command, capture_output=True, text=True)
        if result.returncode == 0:
            stamp.touch()
        else:
            print(result.stdout or result.stderr, flush=True)
        return result.returncode == 0

    entries = json.loads((build / "compile_commands.json").read_text())
    written = [entry for entry in entries if not Path(entry["file"]).is_relative_to(build)]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        failures = list(pool.map(passes, written)).count(False)
    print(f"clang-tidy: {len(written) - failures} of {len(written)} files pass")
    return 1 if failures or not written else 0


if __name__ == "__main__":
    sys.exit(main())
