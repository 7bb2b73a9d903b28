"""Keeps a table the same on all shards, and finds where its streams belong."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

from replayring._base.arguments import Deadline
from replayring._base.errors import AlreadyExists, NotFound, PermissionDenied, ResourceExhausted
from replayring._cluster.shards import Need, Shards
from replayring._records.wire import parse_reply
from replayring.v1 import service_pb2 as pb
from replayring.v1 import shard_pb2
from replayring.v1.table_pb2 import TableInfo


def describe_table(shards: Shards, name: str, deadline: Deadline) -> TableInfo:
    """Raises if the shards disagree. Those that lack the table get it, if the token allows."""
    request = pb.DescribeTableRequest(table=name).SerializeToString()
    replies = shards.ask("DescribeTable", request, deadline, Need.ONE)
    infos = {s: parse_reply(pb.DescribeTableResponse, r).info for s, r in replies.any().items()}
    first, info = max(infos.items(), key=lambda entry: entry[1].HasField("schema"))
    for shard, other in infos.items():
        if other.options != info.options or (other.HasField("schema") and other != info):
            _compare(shards, first, info, shard, deadline)
    if replies.lacking:
        copy = pb.CreateTableRequest(table=name, options=info.options, copy=True)
        if info.HasField("schema"):
            copy.schema.CopyFrom(info.schema)
        requests = dict.fromkeys(replies.lacking, copy.SerializeToString())
        with contextlib.suppress(PermissionDenied):
            for dropped in shards.ask(
                "CreateTable", requests.get, deadline, Need.NONE
            ).lacking.values():
                raise dropped
    return info


def _compare(shards: Shards, first: int, info: TableInfo, other: int, deadline: Deadline) -> None:
    """Has shard `other` compare its table with `info`: it knows which differences count."""
    request = pb.DescribeTableRequest(table=info.name, expected=info).SerializeToString()
    try:
        shards.ask("DescribeTable", {other: request}.get, deadline, Need.NONE)
    except AlreadyExists as error:
        message = f"shards {first} and {other} disagree; on shard {other}, {error}"
        raise AlreadyExists(message, error.reason) from None


def create_table(shards: Shards, request: pb.CreateTableRequest, deadline: Deadline) -> TableInfo:
    message, need = request.SerializeToString(), Need.ALL
    if (reply := shards.call_only("CreateTable", message, deadline)) is not None:
        return parse_reply(pb.CreateTableResponse, reply).info
    try:
        check_table(shards, request, deadline)
        need = Need.ONE
    except NotFound:
        # Of two clients with different options, the one that wins here wins everywhere.
        shards.call(0, "CreateTable", message, deadline)
    found = shards.ask("CreateTable", message, deadline, need).any()
    return parse_reply(pb.CreateTableResponse, next(iter(found.values()))).info


def check_table(shards: Shards, request: pb.CreateTableRequest, deadline: Deadline) -> None:
    """Raises unless the table exists as the request would make it."""
    expected = TableInfo(options=request.options)
    if request.HasField("schema"):
        expected.schema.CopyFrom(request.schema)
    message = pb.DescribeTableRequest(table=request.table, expected=expected).SerializeToString()
    shards.ask("DescribeTable", message, deadline, Need.ONE).any()


def locate(
    shards: Shards, table: str, streams: Sequence[str], deadline: Deadline
) -> tuple[list[int], list[int]]:
    """The shard of each stream, and the candidates among which new ones were placed."""
    candidates: list[int] = []
    need = Need.ONE
    while True:
        request = shard_pb2.LocateRequest(table=table, streams=streams, candidates=candidates)
        replies = shards.ask("Locate", request.SerializeToString(), deadline, need)
        answers = {s: parse_reply(shard_pb2.LocateResponse, r) for s, r in replies.any().items()}
        places = _holders(streams, answers)
        if len(places) == len(streams):
            return [places[number] for number in range(len(streams))], candidates
        if replies.away:
            need = Need.ALL
            continue
        listed_by_all = min(shards.count_of(answer.shard) for answer in answers.values())
        actual = [s for s, a in answers.items() if s < listed_by_all and not a.shard.draining]
        if not actual:
            raise ResourceExhausted("every shard is draining, so none takes a stream", "DRAINING")
        if actual == candidates:
            scores = zip(*(answers[shard].scores for shard in actual), strict=True)
            best = [actual[row.index(max(row))] for row in scores]
            return [places.get(number, shard) for number, shard in enumerate(best)], candidates
        candidates = actual


def _holders(
    streams: Sequence[str], answers: dict[int, shard_pb2.LocateResponse]
) -> dict[int, int]:
    places: dict[int, int] = {}
    for shard, answer in answers.items():
        for number, is_held in enumerate(answer.held):
            if is_held and places.setdefault(number, shard) != shard:
                raise AlreadyExists(
                    f"stream {streams[number]!r} is on both shard {places[number]} and shard "
                    f"{shard}: use another name, or drop it from both"
                )
    return places
