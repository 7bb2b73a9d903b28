"""Checks that each C++ folder includes only those before it, from the root of the checkout."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from pathlib import Path

COMMON = ["common/base", "common/tensor", "common/wire"]
SERVER = [
    "server/runtime",
    "server/storage",
    "server/schema",
    "server/records",
    "server/sampling",
    "server/batch",
    "server/views",
    "server/table",
    "server/parameters",
    "server/persistence",
    "server/service",
    "server/transport",
]
CLIENT = "client/cpp"
GATEWAY = "server/gateway"
CLI = "server/cli"
# The folders that each one may include, besides itself.
ALLOWED = {folder: set((COMMON + SERVER)[:place]) for place, folder in enumerate(COMMON + SERVER)}
ALLOWED |= {CLIENT: set(COMMON), GATEWAY: {*COMMON, *SERVER, CLIENT}}
ALLOWED[CLI] = ALLOWED[GATEWAY] | {GATEWAY}
# A seeded test can drive these, since they have no threads, locks or clocks.
for pure in ("server/storage", "server/sampling"):
    ALLOWED[pure].remove("server/runtime")
MAY_USE_GRPC = {"common/wire", "server/transport", CLIENT, GATEWAY, CLI}


def folder_of(path: str) -> str:
    return "/".join(path.split("/")[:2])


def complaints(file: Path) -> Iterator[str]:
    folder = folder_of(file.as_posix())
    if folder not in ALLOWED:
        yield f"{file}: {folder} is not a layer in scripts/layers.py"
        return
    for included in re.findall(r'^#include [<"](.*)[>"]', file.read_text(), re.MULTILINE):
        is_ours = included.startswith(("common/", "server/", "client/", "tests/"))
        is_forbidden = is_ours and folder_of(included) not in ALLOWED[folder] | {folder}
        if is_forbidden or (included.startswith("grpc") and folder not in MAY_USE_GRPC):
            yield f"{file}: {folder} may not include {included}"


def main() -> int:
    roots = map(Path, ("common", "server", CLIENT))
    files = [file for root in roots for file in root.rglob("*") if file.suffix in (".h", ".cc")]
    found = [complaint for file in files for complaint in complaints(file)]
    print("\n".join(found) or f"layers: {len(files)} files keep to theirs")
    return 1 if found or not files else 0


if __name__ == "__main__":
    sys.exit(main())
