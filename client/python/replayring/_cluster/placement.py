"""Keeps a table the same on all shards, and finds where its streams belong."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Sequence

from replayring._base.arguments import Deadline
from replayring._base.errors import (
    AlreadyExists,
    Error,
    NotFound,
    PermissionDenied,
    ResourceExhausted,
)
from replayring._cluster.shards import Need, Replies, Shards
from replayring._records.wire import parse_reply
from replayring.v1 import service_pb2 as pb
from replayring.v1 import shard_pb2
from replayring.v1.table_pb2 import TableInfo, ViewInfo


def describe_table(shards: Shards, name: str, deadline: Deadline) -> TableInfo:
    """Raises if the shards disagree, and returns all that any of them knows of the table.

    Those that lack the table, a view or a first alteration get it, if the token allows.
    """
    request = pb.DescribeTableRequest(table=name).SerializeToString()
    replies = shards.ask("DescribeTable", request, deadline, Need.ONE)
    infos = {s: parse_reply(pb.DescribeTableResponse, r).info for s, r in replies.any().items()}
    first, info = max(infos.items(), key=lambda entry: entry[1].HasField("schema"))
    for shard, other in infos.items():
        is_alike = other.options == info.options and other.views == info.views
        if not is_alike or (other.HasField("schema") and other != info):
            _compare(shards, first, info, shard, deadline)
    info = _merged(info, list(infos.values()))
    behind = [shard for shard, other in infos.items() if _history(other) != _history(info)]
    if replies.lacking:
        for dropped in _copy(shards, info, replies.lacking, deadline, waits_for_room=True):
            raise dropped
    if behind:
        # The table works without this, so a shard that has no room must not fail the caller.
        with contextlib.suppress(ResourceExhausted):
            _copy(shards, info, behind, deadline, waits_for_room=False)
    return info


def _merged(with_schema: TableInfo, infos: list[TableInfo]) -> TableInfo:
    """Takes the options from the lowest shard that was altered, since changes reach it first."""
    if all(info == with_schema for info in infos):
        return with_schema
    merged = TableInfo()
    merged.CopyFrom(max(infos, key=lambda info: info.HasField("created_with")))
    if with_schema.HasField("schema"):
        merged.schema.CopyFrom(with_schema.schema)
    views: dict[str, ViewInfo] = {}
    for view in (view for info in infos for view in info.views):
        known = views.get(view.name, view)
        views[view.name] = max(known, view, key=lambda one: one.HasField("created_with"))
    del merged.views[:]
    merged.views.extend(views[name] for name in sorted(views))
    return merged


def _history(info: TableInfo) -> dict[str, bool]:
    """For the table and each of its views, whether it has been altered."""
    views = {view.name: view.HasField("created_with") for view in info.views}
    return views | {"": info.HasField("created_with")}


def _copy(
    shards: Shards, info: TableInfo, to: Iterable[int], deadline: Deadline, waits_for_room: bool
) -> list[Error]:
    """Returns the NotFound of each shard where the table has been dropped."""
    copy = pb.CreateTableRequest(
        table=info.name,
        options=info.options,
        schema=info.schema if info.HasField("schema") else None,
        created_with=info.created_with if info.HasField("created_with") else None,
        views=info.views,
        copy=True,
    )
    requests = dict.fromkeys(to, copy.SerializeToString())
    try:
        replies = shards.ask(
            "CreateTable", requests.get, deadline, Need.NONE, waits_for_room=waits_for_room
        )
    except PermissionDenied:
        return []
    return list(replies.lacking.values())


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
        _check_and_mend(shards, request, deadline)
        need = Need.ONE
    except NotFound:
        # Of two clients with different options, the one that wins here wins everywhere.
        shards.call(0, "CreateTable", message, deadline)
    found = shards.ask("CreateTable", message, deadline, need).any()
    first, *others = (parse_reply(pb.CreateTableResponse, reply).info for reply in found.values())
    if any(_history(other) != _history(first) for other in others):
        return describe_table(shards, request.table, deadline)
    return first


def _check_and_mend(shards: Shards, request: pb.CreateTableRequest, deadline: Deadline) -> None:
    """A shard that is new or emptied gets the table's history, which `request` may not tell."""
    with contextlib.suppress(AlreadyExists):
        if not check_table(shards, request, deadline).lacking:
            return
    with contextlib.suppress(AlreadyExists, NotFound):
        describe_table(shards, request.table, deadline)
    check_table(shards, request, deadline)


def check_table(shards: Shards, request: pb.CreateTableRequest, deadline: Deadline) -> Replies:
    """Raises unless the table exists as the request would make it."""
    expected = TableInfo(options=request.options)
    if request.HasField("schema"):
        expected.schema.CopyFrom(request.schema)
    message = pb.DescribeTableRequest(table=request.table, expected=expected).SerializeToString()
    replies = shards.ask("DescribeTable", message, deadline, Need.ONE)
    replies.any()
    return replies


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
