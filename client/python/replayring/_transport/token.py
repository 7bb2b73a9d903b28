"""A client's token, given as such or as a file that may be replaced."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from replayring._base.errors import InvalidArgument


def as_token(text: str, what: str = "a token") -> str:
    # One that was read from a file may have a byte order mark or a line ending.
    token = text.lstrip("\ufeff").strip()
    if not all("!" <= character <= "~" for character in token):
        raise InvalidArgument(f"{what} has only ASCII letters, digits and punctuation marks")
    return token


class TokenFile:
    """Thread-safe. While the file is missing, empty or malformed, the last token stays in use."""

    def __init__(self, path: object) -> None:
        if not isinstance(path, str | os.PathLike):
            raise InvalidArgument(f"token_file must be a path, not a {type(path).__name__}")
        # Links stay unresolved, since Kubernetes replaces a secret by moving one.
        self.path = str(Path(os.fsdecode(path)).absolute())
        self._known = self._read()

    def _version(self) -> tuple[int, int, int]:
        status = os.stat(self.path)
        return status.st_ino, status.st_size, status.st_ctime_ns

    def _read(self) -> tuple[tuple[int, int, int], str]:
        try:
            version, text = self._version(), Path(self.path).read_text("utf-8", "replace")
        except (OSError, ValueError) as error:
            raise InvalidArgument(f"cannot read the token file: {error}") from None
        if not (token := as_token(text, f"the one token in the file {self.path!r}")):
            raise InvalidArgument(f"the token file {self.path!r} is empty")
        return version, token

    def token(self, reread: bool) -> str:
        """`reread` catches a change that came too soon after the last to alter the file's time."""
        with contextlib.suppress(OSError, InvalidArgument):
            if reread or self._version() != self._known[0]:
                self._known = self._read()
        return self._known[1]
