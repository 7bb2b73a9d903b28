"""One kind of sample of a table, ready to be fetched any number of times."""

from __future__ import annotations

import numbers
from collections.abc import Iterable

from replayring._base.arguments import Deadline, KeyLike, as_bool, as_float, as_int, as_keys
from replayring._cluster.remote_table import RemoteTable
from replayring._records.batch import Batch
from replayring._records.compression import accepted_codecs
from replayring._records.wire import open_reply
from replayring._transport.connection import Canceller
from replayring.v1 import service_pb2 as pb

_TIMEOUT_FIELD = pb.SampleRequest.TIMEOUT_SECONDS_FIELD_NUMBER


class Sampler:
    def __init__(
        self,
        table: RemoteTable,
        slices: int,
        keys: Iterable[KeyLike] | None = None,
        fresh: bool = True,
        pad_value: float | None = None,
        beta: float | None = None,
    ) -> None:
        request = pb.SampleRequest(
            table=table.name,
            slices=as_int("the number of slices", slices),
            fresh=as_bool("fresh", fresh),
        )
        for key in () if keys is None else as_keys("keys", keys):
            request.keys.add(path=key)
        if isinstance(pad_value, numbers.Integral):
            request.pad_int = as_int("pad_value", int(pad_value))
        elif pad_value is not None:
            request.pad_float = as_float("pad_value", pad_value)
        if beta is not None:
            request.priority_beta = as_float("beta", beta)
        if table.info.options.compression:
            request.accepted_codecs.extend(accepted_codecs())
        # A table's info is replaced whenever it is fetched again, and the request depends on it.
        self._session, self.info = table.session, table.info
        self._request, self._message = request, request.SerializeToString()

    def __call__(self, deadline: Deadline, canceller: Canceller | None) -> Batch:
        shards, memory = self._session.shards, self._session.shared_memory
        loan = memory.lend() if memory else None
        message = self._message + loan.fields if loan else self._message
        reply = shards.call_only("Sample", message, deadline, _TIMEOUT_FIELD, canceller)
        if reply is None:
            return self._session.gatherer_of(self.info).sample(self._request, deadline, canceller)
        data, plan, header = open_reply(reply, loan)
        if memory is not None and not (loan and loan.is_filled):
            memory.prepare(loan, plan.size, shards.connections[0])
        return Batch(data, plan, header)


def may_pipeline(table: RemoteTable) -> bool:
    """Whether a prefetcher should keep several requests in flight, which hides a long round trip.

    Not with a seed, since requests that overlap may be served in any order. Not with several
    shards, since one whose replies queued up would be taken for one that is away.
    """
    first, *others = table.session.shards.connections
    return not table.info.options.HasField("seed") and not others and first.is_far()
