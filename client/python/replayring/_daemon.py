"""Finds the daemon's program, and is the `replayring` command of the Python package."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
from pathlib import Path

from replayring._base.errors import Error


def _is_binary(path: Path) -> bool:
    """A script of that name is this very command."""
    with contextlib.suppress(OSError), path.open("rb") as file:
        return file.read(4) == b"\x7fELF"
    return False


def find_daemon() -> str:
    if chosen := os.environ.get("REPLAYRING_DAEMON"):
        if not os.access(chosen, os.X_OK):
            raise Error(f"REPLAYRING_DAEMON is {chosen!r}, which is no program")
        return chosen
    package = Path(__file__).resolve().parent
    for folder in (package / "bin", package / "../../../build/bin", *map(Path, os.get_exec_path())):
        if _is_binary(folder / "replayring"):
            return str(folder / "replayring")
    raise Error(
        "this is replayring's client alone, and no daemon was found. On Linux, install the "
        "platform wheel or the .deb that `./run package` makes, or put the path of a daemon in "
        "REPLAYRING_DAEMON. Elsewhere, run the image and give Client its address"
    )


def main() -> None:
    try:
        daemon = find_daemon()
    except Error as error:
        sys.exit(f"replayring: {error}")
    # Python ignores it, and a program that it becomes would too.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(daemon, [daemon, *sys.argv[1:]])
