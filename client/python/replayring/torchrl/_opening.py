"""Creates or joins the table."""

from __future__ import annotations

from typing import Any

from tensordict import is_tensor_collection

from replayring._adapting import check_if_exists, refuse_leases
from replayring._base.errors import AlreadyExists, InvalidArgument
from replayring._client import Client
from replayring._table import Table

# The buffer decides these, and a table that differed would not give what the buffer would have.
IMPLIED = (
    *("stream_capacity", "max_records", "slice_len", "episodes", "fallback", "fresh", "span"),
    *("strict_length", "pad_output", "truncated_key", "init_key"),
    *("priority_alpha", "priority_beta"),
)
BOUNDARIES = ("end_key", "end_keys", "traj_key")
# A buffer sets these as it runs, for a generator and for keys that come late.
_ACQUIRED = ("seed", "defaults")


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


def open_table(
    client: Client, name: str, schema: Any, options: dict[str, Any], if_exists: str | None
) -> Table:
    """With "clear", it replaces a table that an earlier buffer of another size or sampler made."""
    _refuse_ragged(options)
    if schema is not None and is_tensor_collection(schema) and schema.ndim:
        schema = schema.reshape(-1)[0]
    may_replace = if_exists == "clear"
    if options.get("stream_capacity") is None:
        # The table exists already. Creating it again compares it with what was asked for.
        present = client.table(name).options
        _refuse_ragged(present)
        options, may_replace = present | options, False
    try:
        return refuse_leases(client._join_table(name, schema, options))
    except AlreadyExists as error:
        if error.reason != "OPTIONS_DIFFER":
            raise
        if not may_replace or _has_own_settings(client.table(name), options):
            raise AlreadyExists(
                f"{error}. To keep its records, first give it the buffer's options with "
                f"client.table({name!r}).alter(...); to start anew, client.drop_table({name!r})",
                error.reason,
            ) from None
    client.drop_table(name)
    return open_table(client, name, schema, options, None)


def _has_own_settings(table: Table, wanted: dict[str, Any]) -> bool:
    """Whether someone has given it a view or an option that a new table would lack."""
    others = table.options.keys() - {*IMPLIED, *BOUNDARIES, *_ACQUIRED, *wanted}
    return bool(others or table.stats().views)
