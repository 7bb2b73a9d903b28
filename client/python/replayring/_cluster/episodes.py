"""Lists the episodes that a table holds, page by page from every shard."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import NamedTuple

from replayring._base.arguments import Key
from replayring._cluster.remote_view import RemoteView
from replayring._cluster.shards import Need
from replayring._records.wire import malformed, parse_reply
from replayring.v1 import service_pb2 as pb


class Episode(NamedTuple):
    """The `length` records of `stream` from the position `start`."""

    stream: str
    start: int
    length: int
    # By an end flag or a change of trajectory id.
    finished: bool
    # Its first records may have been evicted.
    partial: bool
    # The sum of the key that was asked for, over the records that are held.
    total: float | None


def list_episodes(view: RemoteView, total: Key | None) -> list[Episode]:
    table, session = view.table, view.table.session
    request = pb.ListEpisodesRequest(
        table=table.name, view=view.name, total=None if total is None else {"path": total}
    )
    replies = table.ask("ListEpisodes", request, Need.ALL)
    if replies.lacking and replies.found:
        # A shard that lacks the view may have records all the same. This gives it the view.
        table.refresh(session.deadline())
        replies = table.ask("ListEpisodes", request, Need.ALL)
    episodes: list[Episode] = []
    for shard, reply in replies.any().items():
        while True:
            page = parse_reply(pb.ListEpisodesResponse, reply)
            try:
                episodes += _episodes_in(page, total is not None)
            except (IndexError, ValueError):
                raise malformed("its lists of episodes do not match") from None
            if not page.next_page:
                break
            request.page = page.next_page
            message = request.SerializeToString()
            reply = session.shards.call(shard, "ListEpisodes", message, session.deadline())
    return sorted(episodes, key=operator.attrgetter("stream"))


def _episodes_in(page: pb.ListEpisodesResponse, has_totals: bool) -> Iterator[Episode]:
    names = list(page.stream_names)
    streams = [names[number] for number in page.streams]
    totals = page.totals if has_totals else [None] * len(streams)
    rows = zip(streams, page.starts, page.lengths, page.finished, page.partial, totals, strict=True)
    return map(Episode._make, rows)
