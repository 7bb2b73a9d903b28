"""A client's token and certificates."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path

from replayring._base.errors import InvalidArgument
from replayring._transport.token import TokenFile, as_token

_Path = str | os.PathLike[str]
# The authority, the key and the certificate, in the order that gRPC takes them.
Pem = tuple[bytes | None, bytes | None, bytes | None]


@dataclass(frozen=True)
class Tls:
    """Paths of PEM files, which are read again whenever the client has to reconnect.

    `ca` vouches for the daemon, and by default gRPC's public roots do. `cert` and `key` are the
    client's own, for mutual TLS. `server_name` replaces the address's host in the check.
    """

    ca: _Path | None = None
    cert: _Path | None = None
    key: _Path | None = None
    server_name: str | None = None

    def __post_init__(self) -> None:
        if (self.cert is None) != (self.key is None):
            raise InvalidArgument("a client's cert and key must be given together")

    def _read(self) -> Pem:
        return _read_pem("ca", self.ca), _read_pem("key", self.key), _read_pem("cert", self.cert)


def _read_pem(what: str, path: _Path | None) -> bytes | None:
    if path is None:
        return None
    if "-----BEGIN" in str(path):
        raise InvalidArgument(f"the TLS {what} must be the path of a file, not its contents")
    try:
        contents = Path(path).read_bytes()
    except OSError as error:
        raise InvalidArgument(f"cannot read the TLS {what}: {error}") from None
    if b"-----BEGIN" not in contents:
        raise InvalidArgument(f"the TLS {what} {str(path)!r} is not a PEM file")
    return contents


@dataclass(frozen=True, repr=False)
class Credentials:
    token: str | None
    tls: Tls | None
    token_file: TokenFile | None

    @classmethod
    def check(cls, token: object, tls: object, token_file: object) -> Credentials:
        if not isinstance(token, str | None):
            raise InvalidArgument(f"a token must be a string, not a {type(token).__name__}")
        if token is not None and token_file is not None:
            raise InvalidArgument("token and token_file exclude each other")
        if not isinstance(tls, Tls | bool | None):
            raise InvalidArgument(
                f"tls must be a replayring.Tls or True, not a {type(tls).__name__}"
            )
        tls = Tls() if tls is True else tls or None
        if tls is not None:
            tls._read()
        file = None if token_file is None else TokenFile(token_file)
        return cls(as_token(token or "") or None, tls, file)

    def current_token(self, reread: bool = False) -> str | None:
        return self.token if self.token_file is None else self.token_file.token(reread)
