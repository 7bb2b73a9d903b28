"""One kind of sample of a view, ready to be fetched any number of times."""

from __future__ import annotations

import contextlib
import copy
import math
import numbers
import time
from collections.abc import Iterable

from replayring._base.arguments import Deadline, KeyLike, as_bool, as_float, as_int, as_keys
from replayring._base.errors import Error, InvalidArgument
from replayring._cluster.remote_view import RemoteView
from replayring._records.batch import Batch
from replayring._records.compression import accepted_codecs
from replayring._records.n_step import ADDED_FIELDS, STEPS, NStep, n_step_was_ignored
from replayring._records.receipts import RECEIPT_TAG
from replayring._records.table_info import options_by_view
from replayring._records.wire import open_with_data
from replayring._transport.connection import Connection, with_timeout
from replayring._transport.retries import Canceller
from replayring._transport.shared_memory import Loan
from replayring.v1 import service_pb2 as pb
from replayring.v1.table_pb2 import FALLBACK_EPOCH

_TIMEOUT_FIELD = pb.SampleRequest.TIMEOUT_SECONDS_FIELD_NUMBER


class Sampler:
    def __init__(
        self,
        view: RemoteView,
        slices: int,
        keys: Iterable[KeyLike] | None = None,
        fresh: bool = True,
        pad_value: float | None = None,
        beta: float | None = None,
        at_least: int | None = None,
        n_step: NStep | None = None,
        min_version: float | None = None,
    ) -> None:
        table = view.table
        request = pb.SampleRequest(
            table=table.name,
            view=view.name,
            slices=as_int("the number of slices", slices),
            fresh=as_bool("fresh", fresh),
            packed_slices=True,
            accepts_ragged=True,
            accepts_lease=view.lease_holder is not None,
        )
        selected = [] if keys is None else as_keys("keys", keys)
        if n_step is not None:
            request.n_step.n = n_step.n
            if n_step.gamma is not None:
                request.n_step.gamma = n_step.gamma
            if n_step.reward_key is not None:
                request.n_step.reward_key.path.extend(n_step.reward_key)
            # The added keys come anyway, and the table does not know them. No keys would mean all.
            selected = [key for key in selected if key not in ADDED_FIELDS] or selected
        for key in selected:
            request.keys.add(path=key)
        if isinstance(pad_value, numbers.Integral):
            request.pad_int = as_int("pad_value", int(pad_value))
        elif pad_value is not None:
            request.pad_float = as_float("pad_value", pad_value)
        if beta is not None:
            request.priority_beta = as_float("beta", beta)
        if at_least is not None:
            request.at_least = as_int("at_least", at_least, low=1)
            if request.at_least > request.slices:
                raise InvalidArgument(f"at_least is {at_least}, more than the {slices} slices")
        if min_version is not None:
            request.min_version = as_float("min_version", min_version)
            if math.isnan(request.min_version):
                raise InvalidArgument("min_version must not be NaN", "BAD_REQUEST")
        if table.info.options.compression:
            request.accepted_codecs.extend(accepted_codecs())
        # A table's info is replaced whenever it is fetched again, and the request depends on it.
        self._shards, self.info = table.session.shards, table.info
        self.view, self.slices, self.n_step = view, request.slices, n_step
        self._request, self._message = request, request.SerializeToString()
        # The last timeout, and the message with it.
        self._timed = math.nan, b""

    def in_epoch(self, number: int) -> Sampler:
        """A copy that draws from that epoch, and gets an empty batch once it is over."""
        pinned = copy.copy(self)
        pinned._message += pb.SampleRequest(epoch=number).SerializeToString()
        pinned._timed = math.nan, b""
        pinned._request = pb.SampleRequest.FromString(pinned._message)
        return pinned

    @property
    def connections(self) -> list[Connection]:
        return self._shards.connections

    @property
    def request_bytes(self) -> int:
        return len(self._message)

    @property
    def expects_leases(self) -> bool:
        options = options_by_view(self.view.table.info).get(self.view.name)
        return self.view.has_served_leases or (options is not None and options.HasField("lease"))

    def plain_request(self, seconds: float) -> bytes:
        """For a caller with no thread on which to decompress, or to renew unread leases."""
        request = pb.SampleRequest.FromString(self._message)
        request.ClearField("accepted_codecs")
        request.ClearField("accepts_lease")
        request.timeout_seconds = seconds
        return request.SerializeToString()

    def within(self, seconds: float) -> Batch:
        """As a call with that timeout, but quicker if there is one daemon, on this host."""
        connections, started = self._shards.connections, time.monotonic()
        if len(connections) == 1:
            connection, timed = connections[0], self._timed
            if timed[0] != seconds:
                limit = max(seconds, 0.0) if Deadline(seconds).at < math.inf else None
                timed = self._timed = seconds, with_timeout(self._message, _TIMEOUT_FIELD, limit)
            loan = connection.memory.lend()
            reply = connection.call_shortly(b"Sample", timed[1] + loan[0], started + seconds)
            if reply is not None:
                return self.open(connection, reply, loan)
            # The next attempt can have its buffer.
            del loan
        return self(Deadline(started + seconds - time.monotonic()), None)

    def __call__(self, deadline: Deadline, canceller: Canceller | None) -> Batch:
        shards = self._shards
        if len(connections := shards.connections) == 1:
            loan = connections[0].memory.lend()
            message = self._message + loan[0]
            reply = shards.call_only("Sample", message, deadline, _TIMEOUT_FIELD, canceller)
            if reply is not None:
                return self.open(connections[0], reply, loan)
        if self._request.HasField("min_version"):
            self.view.check_versions_are_visible(self._request, deadline)
        batch = self.view.gatherer(deadline).sample(self._request, deadline, canceller)
        self._hold_leases(batch)
        if self.n_step is not None:
            self._check_n_step(batch)
        return batch

    def open(self, connection: Connection, reply: bytes, loan: Loan) -> Batch:
        lent, plan = loan[1], self.view.last_plan
        if lent is not None and plan is not None and (header := plan.rest_of_shared(reply, lent)):
            batch = Batch(plan.build(lent), plan, header, (), lent)
        else:
            records, plan, header, data = open_with_data(reply, lent)
            if data is lent:
                self.view.last_plan = plan
            else:
                connection.expect_batches(len(data), loan)
            batch = Batch(records, plan, header, (), data)
        if RECEIPT_TAG in header:
            self._hold_leases(batch)
        if self.n_step is not None:
            self._check_n_step(batch)
        return batch

    def _hold_leases(self, batch: Batch) -> None:
        if (holder := self.view.lease_holder) is not None and batch._hold_leases(holder):
            self.view.has_served_leases = True

    def _check_n_step(self, batch: Batch) -> None:
        """A released daemon ignores the field, even if the records have STEPS of their own."""
        table = self.view.table
        if table.known_schema is None or (STEPS,) in table.known_schema:
            with contextlib.suppress(Error):
                table.refresh(Deadline(0))
        is_stored = table.known_schema is not None and (STEPS,) in table.known_schema
        if (is_stored or STEPS not in batch.data) and len(batch):
            raise n_step_was_ignored()


def may_pipeline(view: RemoteView) -> bool:
    """Whether a prefetcher should keep several requests in flight, which hides a long round trip.

    Not with a seed or epochs, since requests that overlap may be served in any order. Not with
    several shards, since one whose replies queued up would be taken for one that is away.
    """
    first, *others = view.table.session.shards.connections
    options = options_by_view(view.table.info).get(view.name)
    is_ordered = options is None or options.HasField("seed") or options.fallback == FALLBACK_EPOCH
    return not is_ordered and not others and first.is_far()
