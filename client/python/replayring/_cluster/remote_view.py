"""One view of a RemoteTable: its options, its figures and its changes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from replayring._base.arguments import Deadline
from replayring._base.errors import InvalidArgument
from replayring._cluster.gatherer import Gatherer
from replayring._cluster.remote_table import RemoteTable
from replayring._cluster.stats import TableStats
from replayring._cluster.versions import version_key_for
from replayring._records.batch import LeaseHolder
from replayring._records.options import changed_fields, encode_options
from replayring._records.plan import Plan
from replayring._records.table_info import (
    DEFAULT_VIEW,
    no_such_view,
    options_by_view,
    view_options,
)
from replayring.v1 import service_pb2 as pb
from replayring.v1.table_pb2 import TableOptions


class RemoteView:
    """Thread-safe."""

    def __init__(self, table: RemoteTable, name: str) -> None:
        self.table, self.name = table, name
        # The layout of the last batch in shared memory, which the next is likely to have too.
        self.last_plan: Plan | None = None
        self.leases = table.session.leases_of(table.name, name)
        # An adapter that never acknowledges sets it to None. A view with a lease then refuses it.
        self.lease_holder: LeaseHolder | None = None
        self.has_served_leases = False

    def known_options(self, deadline: Deadline) -> TableOptions:
        """As last seen. It asks only if the view was not there then."""
        options = options_by_view(self.table.info).get(self.name)
        return self.fetch_options(deadline) if options is None else options

    def fetch_options(self, deadline: Deadline) -> TableOptions:
        return view_options(self.table.refresh(deadline), self.name)

    def gatherer(self, deadline: Deadline) -> Gatherer:
        session, key = self.table.session, (self.table.name, self.name)
        return session.gatherers.get(key) or session.gatherers.setdefault(
            key, Gatherer(session.shards, self.known_options(deadline), self.leases)
        )

    def check_versions_are_visible(self, request: pb.SampleRequest, deadline: Deadline) -> None:
        """Refuses `min_version` before anything is drawn, if leftovers could not be judged."""
        if request.keys and not self.known_options(deadline).HasField("lease"):
            version_key_for(request, self.fetch_options(deadline))

    def stats(self) -> TableStats:
        stats = self.table.stats()
        if self.name == DEFAULT_VIEW:
            return stats
        if self.name not in stats.views:
            raise no_such_view(self.table.name, self.name)
        return stats.views[self.name]

    def create(self, options: Mapping[str, Any], deadline: Deadline) -> None:
        request = pb.CreateViewRequest(
            table=self.table.name, view=self.name, options=encode_options(options)
        )
        self.table.change(request, deadline)

    def alter(self, options: Mapping[str, Any], evict: bool, deadline: Deadline) -> None:
        if not options:
            raise InvalidArgument("alter needs at least one option to change", "BAD_OPTIONS")
        given = dict(options)
        if "span" in given and "slice_len" not in given:
            # `span=True` stands for the widest span, which depends on the present length.
            given["slice_len"] = self.fetch_options(deadline).slice_len or None
        request = pb.AlterRequest(
            table=self.table.name,
            view=self.name,
            options=encode_options(given),
            changed=changed_fields(options),
            evict=evict,
        )
        self.table.change(request, deadline)
        if "seed" in options:
            self.gatherer(deadline).ledger.reseed(request.options)

    def drop(self, deadline: Deadline) -> None:
        session = self.table.session
        request = pb.DropViewRequest(table=self.table.name, view=self.name)
        session.shards.command("DropView", request.SerializeToString(), deadline)
        session.gatherers.pop((self.table.name, self.name), None)
