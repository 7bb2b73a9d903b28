"""Looks up views in a table's description."""

from __future__ import annotations

from replayring._base.errors import InvalidArgument, NotFound
from replayring.v1.table_pb2 import WHEN_FULL_BLOCK, TableInfo, TableOptions

# The table's own sampling options.
DEFAULT_VIEW = "default"


def options_by_view(info: TableInfo) -> dict[str, TableOptions]:
    return {DEFAULT_VIEW: info.options} | {view.name: view.options for view in info.views}


def view_options(info: TableInfo, view: str) -> TableOptions:
    options = options_by_view(info).get(view)
    if options is None:
        raise no_such_view(info.name, view)
    return options


def options_at_creation(info: TableInfo) -> TableOptions:
    return info.created_with if info.HasField("created_with") else info.options


def holds_writers_back(info: TableInfo) -> bool:
    return any(
        options.HasField("samples_per_insert") or options.when_full == WHEN_FULL_BLOCK
        for options in options_by_view(info).values()
    )


def no_such_view(table: str, view: str) -> NotFound:
    return NotFound(f"table {table!r} has no view {view!r}", "NOT_FOUND")


def no_epochs(view: str) -> InvalidArgument:
    message = f'view {view!r} has no epochs: they need fallback="epoch"'
    return InvalidArgument(message, "BAD_REQUEST")
