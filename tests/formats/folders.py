"""The committed data folders."""

import contextlib
import shutil
from pathlib import Path

import replayring

HERE = Path(__file__).parent
# Their daemons crashed.
FOLDERS = sorted(HERE.glob("format-*[0-9]"))
STOPPED_FOLDERS = sorted(HERE.glob("format-*-stopped"))
# From format 2 on, a folder has each table of eras.py in its checkpoint, and again in its log.
ERAS = ("saved", "logged")
CONFIGURATION = "tables: {configured: {stream_capacity: 10}}"


@contextlib.contextmanager
def opened(folder, scratch, *flags):
    """A client of a daemon on a copy of it."""
    copy = shutil.copytree(folder, scratch / "data")
    with (
        replayring.LocalServer("--data-dir", str(copy), *flags) as server,
        replayring.Client(server.address, timeout=20) as client,
    ):
        yield client
