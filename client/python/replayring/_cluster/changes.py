"""Creates or alters a view on every shard, in an order that lets a repeat finish the change."""

from __future__ import annotations

import copy

from replayring._base.arguments import Deadline
from replayring._base.errors import Error
from replayring._cluster.placement import describe_table
from replayring._cluster.shards import Need, Shards
from replayring._records.handles import MAX_SHARDS
from replayring._records.wire import parse_reply
from replayring.v1 import service_pb2 as pb
from replayring.v1.table_pb2 import TableInfo


def change_table(
    shards: Shards, request: pb.CreateViewRequest | pb.AlterRequest, deadline: Deadline
) -> TableInfo:
    """A change that any shard would refuse is made on none. A lack of room is not waited out."""
    method, message = type(request).__name__.removesuffix("Request"), request.SerializeToString()

    def ask(which: range, message: bytes) -> dict[int, bytes]:
        def request_for(shard: int) -> bytes | None:
            return message if shard in which else None

        replies = shards.ask(method, request_for, deadline, Need.ALL, waits_for_room=False)
        if replies.lacking:
            raise replies.lacking[min(replies.lacking)]
        return replies.found

    reply = shards.call_only(method, message, deadline, waits_for_room=False)
    if reply is None:
        describe_table(shards, request.table, deadline)
        check = copy.copy(request)
        check.check_only = True
        ask(range(MAX_SHARDS), check.SerializeToString())
        # Of two clients that create one view with different options, shard 0 picks the winner.
        reply = ask(range(1), message)[0]
        try:
            ask(range(1, MAX_SHARDS), message)
        except Error as error:
            advice = "the change has reached only some shards, and repeating it finishes it"
            raise type(error)(f"{error}; {advice}", error.reason) from None
    # This parses a CreateViewResponse too, which has the same field.
    return parse_reply(pb.AlterResponse, reply).info
