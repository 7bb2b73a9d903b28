"""What the adapters share: finding or starting a daemon, and `if_exists`."""

from __future__ import annotations

import threading
import warnings
import weakref
from collections.abc import Sequence
from os import PathLike

from replayring._base.errors import AlreadyExists, InvalidArgument
from replayring._client import Client
from replayring._local_server import LocalServer
from replayring._table import Table
from replayring._transport.credentials import Tls

Address = str | Sequence[str] | Client


class PrivateDaemon:
    """A child daemon, which ends with the last buffer that uses it, or with this process."""

    def __init__(self) -> None:
        server = LocalServer()
        self.address = server.address
        _private[self.address] = self
        # The garbage collector may run on any thread, even the one that `stop` waits for.
        stopper = threading.Thread(target=server.stop, name="replayring-stop", daemon=True)
        weakref.finalize(self, stopper.start).atexit = False


_private: weakref.WeakValueDictionary[str, PrivateDaemon] = weakref.WeakValueDictionary()


def private_daemon_at(address: object) -> PrivateDaemon | None:
    return _private.get(address) if isinstance(address, str) else None


def connect(
    address: Address,
    token: str | None,
    token_file: str | PathLike[str] | None,
    timeout: float | None,
    tls: Tls | bool | None,
) -> Client:
    if not isinstance(address, Client):
        seconds = 60.0 if timeout is None else timeout
        return Client(address, token, seconds, tls, token_file=token_file)
    if (token, token_file, timeout, tls) != (None,) * 4:
        raise InvalidArgument("a Client has its own token, timeout and tls")
    return address


def refuse_leases(table: Table) -> Table:
    """An adapter never acknowledges, so the daemon also refuses its samples after a later lease."""
    if table._remote.info.options.HasField("lease"):
        raise InvalidArgument(
            f"table {table.name!r} has a lease, and this buffer would never acknowledge its "
            "batches; sample it with a replayring.Client, and call batch.ack()",
            "BAD_OPTIONS",
        )
    table._view.lease_holder = None
    return table


def check_if_exists(if_exists: str) -> None:
    if if_exists not in ("error", "clear", "join"):
        raise InvalidArgument(f'if_exists must be "error", "clear" or "join", not {if_exists!r}')


def check_records(table: Table, if_exists: str | None) -> bool:
    """Whether the table has been written. An `if_exists` of None joins it with a warning."""
    stats = table.stats()
    if not stats.size and not stats.inserted:
        return False
    found = f"table {table.name!r} has {stats.size:,} records already"
    advice = 'if_exists="clear" to start anew, or if_exists="join" to go on with them'
    if if_exists == "error":
        raise AlreadyExists(f"{found}; pass {advice}")
    if if_exists is None:
        warnings.warn(f"{found}, which count as collected; pass {advice}", stacklevel=3)
    return True
