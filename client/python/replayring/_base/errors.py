"""The exceptions, and how gRPC's errors map to them."""

from __future__ import annotations

from typing import Any, cast

import grpc

# The reason of a call that was refused because the daemon lists more shards than the client.
SHARDS_CHANGED = "SHARDS_CHANGED"


class Error(Exception):
    """The base of all errors. `reason` is one from service.proto, or "" if there is none."""

    def __init__(self, message: str, reason: str = "") -> None:
        super().__init__(message)
        self.reason = reason


class InvalidArgument(Error, ValueError):
    """The call is wrong, or past a limit. Nothing has changed."""


class NotFound(Error):
    """There is no such table, view or stream."""


class AlreadyExists(Error):
    """The table or view exists with other options."""


class Fenced(Error):
    """A newer writer has opened the stream."""


class ResourceExhausted(Error):
    """The daemon is out of memory or disk, has too many tables, views or streams, or drains."""


class PermissionDenied(Error):
    """The token is missing or wrong, or its role does not allow the call."""


class TokenReplaced(PermissionDenied):
    """The call was refused, and the token file holds another token by now."""


class Unavailable(Error, ConnectionError):
    """The daemon could not be reached within the timeout."""


class Timeout(Error, TimeoutError):
    """The message says what the call was waiting for.

    `records_taken` is 0 unless a write was too large for the writer's buffer. It then counts
    the records from the front that were taken, and that will be stored.
    """

    records_taken = 0


_BY_REASON: dict[str, type[Error]] = {"FENCED": Fenced, "DRAINING": ResourceExhausted}
_BY_CODE: dict[grpc.StatusCode, type[Error]] = {
    grpc.StatusCode.ABORTED: NotFound,
    grpc.StatusCode.ALREADY_EXISTS: AlreadyExists,
    grpc.StatusCode.CANCELLED: Unavailable,
    grpc.StatusCode.DEADLINE_EXCEEDED: Timeout,
    grpc.StatusCode.INVALID_ARGUMENT: InvalidArgument,
    grpc.StatusCode.NOT_FOUND: NotFound,
    grpc.StatusCode.PERMISSION_DENIED: PermissionDenied,
    grpc.StatusCode.RESOURCE_EXHAUSTED: ResourceExhausted,
    grpc.StatusCode.UNAUTHENTICATED: PermissionDenied,
    grpc.StatusCode.UNAVAILABLE: Unavailable,
}


def from_grpc(error: grpc.RpcError, address: str) -> Error:
    trailers = dict(cast(Any, error.trailing_metadata()) or ())
    reason = str(trailers.get("replayring-reason", ""))
    kind = _BY_REASON.get(reason) or _BY_CODE.get(error.code(), Error)
    message = error.details() or error.code().name
    if kind is Unavailable:
        message = f"the daemon at {address} is unavailable: {message}"
    elif kind is Timeout and not reason:
        message = f"timed out waiting for the daemon at {address} to answer"
    elif kind is ResourceExhausted and not reason:
        message = (
            f"the daemon at {address} could not buffer the request: those in flight may take "
            f"a quarter of its --memory-limit ({message})"
        )
    return kind(message, reason)


def fresh_copy(error: Error) -> Error:
    """For raising a stored error many times, without its traceback growing."""
    return type(error)(str(error), error.reason)
