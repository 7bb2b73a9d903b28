"""One table within a session: what is known of it, and the calls that span its shards."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from google.protobuf.message import Message

from replayring._base.arguments import Deadline, as_name
from replayring._base.errors import InvalidArgument
from replayring._cluster.changes import change_table
from replayring._cluster.placement import describe_table
from replayring._cluster.session import Session
from replayring._cluster.shards import Need, Replies
from replayring._cluster.stats import TableStats, table_stats
from replayring._records.defaults import whole_schema, with_options
from replayring._records.schema import Schema
from replayring._records.table_info import view_options
from replayring._records.wire import parse_reply
from replayring.v1 import service_pb2 as pb
from replayring.v1 import table_pb2

_T = TypeVar("_T")


class RemoteTable:
    """All that writers, samplers, updates and exports need of a `Table`. Thread-safe."""

    def __init__(self, session: Session, info: table_pb2.TableInfo) -> None:
        self.session = session
        self.name = info.name
        self._remember(info)

    def _remember(self, info: table_pb2.TableInfo) -> None:
        self.info = info
        self.known_schema = whole_schema(info)

    @property
    def has_priorities(self) -> bool:
        return self.info.options.fallback == table_pb2.FALLBACK_PRIORITY

    def refresh(self, deadline: Deadline) -> table_pb2.TableInfo:
        """Asks the daemon, since the table may have been altered, or dropped and made anew."""
        info = describe_table(self.session.shards, self.name, deadline)
        self._remember(info)
        return info

    def fetch_schema(self, deadline: Deadline) -> Schema | None:
        self.refresh(deadline)
        return self.known_schema

    def with_schema(self, use: Callable[[Schema], _T], deadline: Deadline) -> _T | None:
        """Tries the known schema, and after a mismatch the present one. None if there is none."""
        if (schema := self.known_schema) is not None:
            try:
                return use(schema)
            except InvalidArgument as error:
                if error.reason != "SCHEMA_MISMATCH":
                    raise
        schema = self.fetch_schema(deadline)
        return None if schema is None else use(schema)

    def change(self, request: pb.CreateViewRequest | pb.AlterRequest, deadline: Deadline) -> None:
        try:
            self._remember(change_table(self.session.shards, request, deadline))
        finally:
            self.note_change()

    def propose_schema(self, schema: Schema, deadline: Deadline) -> Schema:
        """Returns the schema that holds. Shard 0 decides, and writers tell the other shards."""
        request = pb.ProposeSchemaRequest(table=self.name, schema=schema.layout)
        reply = self.session.shards.call(0, "ProposeSchema", request.SerializeToString(), deadline)
        answer = parse_reply(pb.ProposeSchemaResponse, reply).schema
        self.known_schema = whole = with_options(answer, self.info.options)
        return whole

    def note_change(self) -> None:
        """Lets this client's next sample see a change that it has made."""
        self.session.expire_offers(self.name)

    def ask(self, method: str, request: Message, need: Need) -> Replies:
        message = request.SerializeToString()
        return self.session.shards.ask(method, message, self.session.deadline(), need)

    def check_not_dropped(self, view: str, replies: Replies, deadline: Deadline) -> None:
        """Raises NotFound if the table or view is gone, and not only lost by emptied shards."""
        if replies.lacking and not replies.found:
            view_options(self.refresh(deadline), view)

    def command(self, method: str, request: Message) -> None:
        """Makes a change on every shard."""
        self.session.shards.command(method, request.SerializeToString(), self.session.deadline())
        self.note_change()

    def stats(self) -> TableStats:
        replies = self.ask("Stats", pb.StatsRequest(table=self.name), Need.ONE)
        shards = [
            parse_reply(pb.StatsResponse, reply).tables[0] for reply in replies.any().values()
        ]
        return table_stats(shards, replies.away)

    def streams(self) -> list[tuple[int, table_pb2.StreamInfo]]:
        """Each stream after the number of its shard, in order of name."""
        request = pb.DescribeTableRequest(table=self.name, list_streams=True)
        streams = [
            (shard, stream)
            for shard, reply in self.ask("DescribeTable", request, Need.ALL).any().items()
            for stream in parse_reply(pb.DescribeTableResponse, reply).streams
        ]
        return sorted(streams, key=lambda entry: entry[1].name)

    def drop_stream(self, stream: str) -> None:
        request = pb.DropStreamRequest(table=self.name, stream=as_name("stream name", stream))
        self.command("DropStream", request)
