"""Today's program has every released command, flag and variable.

Building a release's program takes minutes, so flags.txt records its help. At each release, run
`./run python -m tests.releases.test_flags > tests/releases/flags.txt`.
"""

import re
from pathlib import Path

from tests.support.processes import cli


def flags(*command):
    """A line for the command and for each of its flags and variables, then its subcommands'."""
    # Newer releases of CLI11 write headings in capitals, and flags in a second column.
    text = cli(*command, "--help").replace("\nSUBCOMMANDS:\n", "\nSubcommands:\n")
    own, _, subcommands = text.partition("\nSubcommands:\n")
    names = re.findall(r"^  (?:-\w,)? {0,8}(--[\w-]+)", own, re.MULTILINE)
    for name in ("", *names, *re.findall(r"Env:(\w+)", own)):
        yield " ".join(["replayring", *command, name]).strip()
    for name in re.findall(r"^  ([\w-]+)", subcommands, re.MULTILINE):
        yield from flags(*command, name)


def test_every_released_flag_is_still_there():
    released = Path(__file__).with_name("flags.txt").read_text().splitlines()
    assert "replayring table create --slice-len" in released
    assert set(released) - set(flags()) == set()


if __name__ == "__main__":
    print(*flags(), sep="\n")
