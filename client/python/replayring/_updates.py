"""Requests that change stored records, and the queue that keeps them in order."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from replayring._arguments import Deadline, KeyLike, as_bool, as_key
from replayring._connection import check_not_forked
from replayring._dtypes import BY_NAME, Array, Shape
from replayring._errors import InvalidArgument, Timeout
from replayring._handles import to_pairs
from replayring._leaves import as_array, fit, is_array
from replayring._limits import MAX_BATCH_BYTES, check_size
from replayring._schema import Schema, blaming
from replayring._tree import flatten
from replayring._wire import Payload
from replayring.v1 import service_pb2

_APPLIED, _LOST_TO_VERSION = 1, 2


@dataclass(frozen=True)
class UpdateResult:
    """Bool arrays shaped like the handles. Where both are false, a handle was stale or masked."""

    updated: Array
    version_rejected: Array

    @classmethod
    def from_outcomes(cls, outcomes: bytes, shape: Shape) -> UpdateResult:
        codes = np.frombuffer(outcomes, np.uint8).reshape(shape)
        return cls(codes == _APPLIED, codes == _LOST_TO_VERSION)


def _one_for_each(what: str, values: Array, shape: Shape) -> Array:
    """Flat. One number stands for all, and a last dimension of 1 is allowed."""
    if values.shape not in ((), shape, (*shape, 1)):
        raise InvalidArgument(
            f"{what} must be one number or shaped like the handles, {list(shape)}, "
            f"not {list(values.shape)}"
        )
    return np.broadcast_to(values.reshape(shape) if values.ndim else values, shape).ravel()


def encode_update(
    table: str,
    schema: Schema,
    handles: Array,
    patch: Any,
    mask: Any,
    version_key: KeyLike | None,
    version: Any,
    require_newer: bool,
) -> bytes:
    request = service_pb2.UpdateRequest(
        table=table, require_newer=as_bool("require_newer", require_newer)
    )
    payload = Payload()
    payload.add(request.handles, BY_NAME["int64"], to_pairs(handles))
    for key, value in flatten(patch).leaves.items():
        field = schema.field(key)
        rows = field.convert(value, handles.shape).reshape(handles.size, *field.shape)
        with blaming(key):
            payload.add_leaf(request.patch, key, field.dtype, rows)
    if mask is not None:
        flags = as_array(mask)
        if flags.dtype != bool or flags.shape[: handles.ndim] != handles.shape:
            raise InvalidArgument(
                f"the mask must be bool and start with the handles' shape {list(handles.shape)}, "
                f"but is {flags.dtype}{list(flags.shape)}"
            )
        flags = flags.reshape(handles.size, *flags.shape[handles.ndim :])
        payload.add(request.mask, BY_NAME["bool"], flags)
    if (version_key is None) != (version is None):
        raise InvalidArgument("version_key and version must be given together")
    if version_key is not None:
        field = schema.field(as_key(version_key))
        request.version_key.path.extend(field.key)
        with blaming(field.key):
            versions = fit(as_array(version) if is_array(version) else version, field.dtype)
        payload.add(
            request.versions, field.dtype, _one_for_each("version", versions, handles.shape)
        )
    check_size("the update", payload.size, MAX_BATCH_BYTES)
    return payload.seal(request)


def as_priorities(priorities: Any) -> Array:
    values = fit(priorities, BY_NAME["float64"])
    if (bad := values[~((values >= 0) & np.isfinite(values))]).size:
        raise InvalidArgument(f"a priority must be finite and not negative, but is {bad[0]}")
    return values


def encode_priorities(table: str, handles: Array, priorities: Any) -> bytes:
    request = service_pb2.UpdatePrioritiesRequest(table=table)
    values = _one_for_each("priorities", as_priorities(priorities), handles.shape)
    payload = Payload()
    payload.add(request.handles, BY_NAME["int64"], to_pairs(handles))
    payload.add(request.priorities, BY_NAME["float64"], values)
    return payload.seal(request)


class UpdateQueue:
    """Sends a client's background updates one at a time, in the order in which they were made."""

    _MAX_BYTES = 64 << 20
    _MAX_UPDATES = 1024

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._executor: ThreadPoolExecutor | None = None
        self._bytes = self._submitted = self._done = 0
        self._error: BaseException | None = None

    def submit(
        self, send: Callable[[], UpdateResult], size: int, deadline: Deadline
    ) -> Future[UpdateResult]:
        def has_room() -> bool:
            waiting = self._submitted - self._done
            return not waiting or (
                self._bytes + size <= self._MAX_BYTES and waiting < self._MAX_UPDATES
            )

        check_not_forked()
        with self._changed:
            self._wait(has_room, deadline)
            self._executor = self._executor or ThreadPoolExecutor(1, "replayring-updates")
            future: Future[UpdateResult] = Future()
            # An update that was cancelled would leave a hole in the order.
            future.set_running_or_notify_cancel()
            self._executor.submit(self._run, send, size, future)
            self._bytes += size
            self._submitted += 1
            return future

    def _run(
        self, send: Callable[[], UpdateResult], size: int, future: Future[UpdateResult]
    ) -> None:
        outcome: UpdateResult | Exception
        try:
            outcome = send()
        except Exception as error:
            outcome = error
        # Under the lock, so that whoever flushes finds the future done; and last, so that its
        # callbacks may update too.
        with self._changed:
            self._bytes -= size
            self._done += 1
            self._changed.notify_all()
            if isinstance(outcome, Exception):
                self._error = self._error or outcome
                future.set_exception(outcome)
            else:
                future.set_result(outcome)

    def flush(self, deadline: Deadline) -> None:
        if not self._submitted:
            return
        check_not_forked()
        with self._changed:
            last = self._submitted
            self._wait(lambda: self._done >= last, deadline)

    def _wait(self, condition: Callable[[], bool], deadline: Deadline) -> None:
        """Also raises, once, the first failure since the last time: few look at every future."""
        if not self._changed.wait_for(condition, deadline.remaining()):
            raise Timeout("timed out waiting for earlier updates to be applied", "TIMEOUT")
        error, self._error = self._error, None
        if error is not None:
            raise error
