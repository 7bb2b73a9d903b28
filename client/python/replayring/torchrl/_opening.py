"""Creates or joins the table."""

from __future__ import annotations

from typing import Any

from tensordict import is_tensor_collection

from replayring._adapting import check_if_exists, refuse_leases
from replayring._base.errors import AlreadyExists, InvalidArgument
from replayring._client import Client
from replayring._table import Table


def check_choices(if_exists: str, checkpoint: str) -> None:
    check_if_exists(if_exists)
    if checkpoint not in ("records", "reference"):
        raise InvalidArgument(f'checkpoint must be "records" or "reference", not {checkpoint!r}')


def _refuse_ragged(options: dict[str, Any]) -> None:
    if options.get("ragged"):
        raise InvalidArgument(
            "a TorchRL buffer cannot have ragged keys, since its storage has fixed shapes; use "
            "the table's own writers, and table.sample(n).to_tensordict()"
        )


def open_table(client: Client, name: str, schema: Any, options: dict[str, Any]) -> Table:
    _refuse_ragged(options)
    if schema is not None and is_tensor_collection(schema) and schema.ndim:
        schema = schema.reshape(-1)[0]
    if options.get("stream_capacity") is None:
        # The table exists already. Creating it again compares it with what was asked for.
        present = client.table(name).options
        _refuse_ragged(present)
        options = present | options
    try:
        return refuse_leases(client._join_table(name, schema, options))
    except AlreadyExists as error:
        if error.reason != "OPTIONS_DIFFER":
            raise
        raise AlreadyExists(
            f"{error}. To keep its records, first give it the buffer's options with "
            f"client.table({name!r}).alter(...); to start anew, call client.drop_table({name!r})",
            error.reason,
        ) from None
