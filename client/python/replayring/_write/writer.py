"""Writers: they copy records, return, and send them in the background."""

from __future__ import annotations

import contextlib
import math
import warnings
from collections.abc import Callable, Iterable, Sequence
from types import TracebackType
from typing import Any, TypeVar

import numpy as np

from replayring._base.arguments import Deadline, Key, as_bool, as_int, as_name, as_seconds, key_name
from replayring._base.errors import Error, InvalidArgument
from replayring._base.fork import check_not_forked
from replayring._base.shelter import sheltered
from replayring._cluster.remote_table import RemoteTable
from replayring._records.defaults import declared_forms, decode_defaults, whole_schema
from replayring._records.dtypes import Array, Shape
from replayring._records.handles import make_handles
from replayring._records.inference import infer_schema, leading_shape
from replayring._records.leaves import as_array
from replayring._records.ragged_columns import Column, as_indexable
from replayring._records.schema import Default, Schema
from replayring._records.sequences import reads_both_ways, split_sequences
from replayring._records.tree import Tree, flatten
from replayring._write.encoder import Encoder
from replayring._write.lanes import HURRIED_SECONDS, Lanes
from replayring._write.outbox import CHUNK_BYTES, CHUNK_RECORDS, Outbox
from replayring._write.runs import Runs, one_stream
from replayring.v1 import service_pb2, table_pb2

_Self = TypeVar("_Self", bound="_BaseWriter")
MAX_BYTES = 64 << 20
MAX_DELAY = 0.01
# A step of a vector writer stays in one piece up to this many bytes, which is quicker to send.
_WHOLE_STEP = 2 * CHUNK_BYTES


class _BaseWriter:
    def __init__(
        self,
        table: RemoteTable,
        streams: Sequence[str],
        step_shape: Shape,
        *,
        resume: bool = False,
        max_bytes: int = MAX_BYTES,
        max_delay: float = MAX_DELAY,
        timeout: float | None = None,
        imported: bool = False,
    ) -> None:
        names = [as_name("stream name", stream) for stream in streams]
        check_not_forked()
        self._table = table
        self._step_shape = step_shape
        self._all_streams = np.arange(len(names))
        self._one_step = Runs(self._all_streams, is_even=True)
        self._timeout = table.session.seconds(timeout)
        self._encoder: Encoder | None = None
        claim = service_pb2.WriteRequest.Open(
            table=table.name, streams=names, resume=as_bool("resume", resume), imported=imported
        )
        limits = as_int("max_bytes", max_bytes, low=1), as_seconds("max_delay", max_delay)
        self._lanes = Lanes(table.session.shards, claim, *limits, self._timeout)
        self._only_sender = None if self._lanes.senders[1:] else self._lanes.senders[0]
        self._announced = 0
        self._has_warned = False
        self._learn(self._lanes.info)
        if self._info.HasField("schema"):
            self._use_schema(Schema(self._info.schema))

    def _learn(self, info: table_pb2.TableInfo) -> None:
        self._info, self._defaults = info, decode_defaults(info.options)
        schema = whole_schema(info)
        forms = declared_forms(info.options) if schema is None else schema.forms
        own = self._encoder.schema.fields if self._encoder else ()
        self._forms = forms.with_keys([*self._defaults, *(field.key for field in own)])

    @sheltered
    def _use_schema(self, schema: Schema) -> Encoder:
        """Sheltered, since the lanes and the encoder must change together.

        A key with a default joins the schema with the first record that has it, and then stays.
        Until then the daemon fills it in, and after that this writer does.
        """
        encoder = Encoder(schema, self._info, self._step_shape)
        for sender in self._lanes.senders:
            sender.outbox.use_schema(schema.layout)
        self._encoder = encoder
        return encoder

    def _deadline(self, timeout: float | None) -> Deadline:
        return Deadline(self._timeout if timeout is None else as_seconds("timeout", timeout))

    def _check_open(self) -> None:
        check_not_forked()
        self._lanes.check_open()

    def _append_plain(self, record: object) -> bool:
        encoder, sender = self._encoder, self._only_sender
        if encoder is None or sender is None or sender.finishing:
            return False
        check_not_forked()
        outbox, runs = sender.outbox, self._one_step
        size = encoder.schema.record_bytes * runs.records
        if size > CHUNK_BYTES and self._step_shape and size > min(_WHOLE_STEP, outbox.max_bytes):
            return False
        parts = encoder.pack_plain(record)
        return parts is not None and outbox.try_put(parts, size, runs)

    def _take_apart(
        self, records: Any, rank: int, deadline: Deadline, known: Shape = ()
    ) -> tuple[Tree, Shape]:
        """Also returns the `rank` dimensions that count records. They start with `known`."""
        self._check_open()
        if (tree := self._flatten_if_known(records)) is None:
            # The table may have gained a schema or keys, which decide how the records are read.
            self._learn(self._table.refresh(deadline))
            tree = flatten(records, self._forms)
            if self._encoder is None and not self._info.HasField("schema"):
                tree = split_sequences(tree, self._forms, rank, known)
            else:
                # Empty dicts are passed over, and are no reason to ask again.
                self._forms = self._forms.with_keys((), _empty_nodes(tree))
        leading = leading_shape(tree, rank, self._forms)
        tree.check_lists(leading)
        if leading and not self._has_warned:
            self._warn_of_tuples(tree, leading)
        return tree, leading

    def _flatten_if_known(self, records: Any) -> Tree | None:
        forms = self._forms
        try:
            tree = flatten(records, forms)
        except InvalidArgument as error:
            if error.reason != "SCHEMA_MISMATCH":
                raise
            return None
        is_known = tree.leaves.keys() <= forms.leaves and tree.nodes.keys() <= forms.nodes
        return tree if self._encoder and is_known else None

    def _warn_of_tuples(self, tree: Tree, leading: Shape) -> None:
        for key, value in tree.leaves.items():
            if isinstance(value, tuple) and reads_both_ways(key, value, self._forms, leading):
                self._has_warned = True
                warnings.warn(
                    f"key {key_name(key)}: its tuple is stored as one array, whose {len(value)} "
                    "entries are the streams or steps. If they are the parts of a Tuple space, "
                    "pass dict(enumerate(value)), or give a new table such a dict in its schema. "
                    "If this is right, pass np.stack(value)",
                    stacklevel=5,
                )
                return

    def _says_nothing(self, leading: Shape) -> bool:
        """Empty lists have no dtype or shape, so a write of no records gives no schema."""
        return self._encoder is None and 0 in leading

    def _columns(
        self, tree: Tree, leading: Shape, deadline: Deadline
    ) -> tuple[Encoder, list[Column]]:
        encoder = self._encoder or self._first_encoder(tree, leading, deadline)
        if new_keys := [key for key in tree.leaves if key not in encoder.schema]:
            schema = encoder.schema.with_defaults(self._defaults_among(new_keys))
            # A write that is refused must not make later ones carry its keys.
            columns = schema.columns(tree, leading)
            return self._use_schema(schema), columns
        return encoder, encoder.schema.columns(tree, leading)

    def _defaults_among(self, keys: Iterable[Key]) -> dict[Key, Default]:
        return {key: self._defaults[key] for key in keys if key in self._defaults}

    def _first_encoder(self, tree: Tree, leading: Shape, deadline: Deadline) -> Encoder:
        if self._info.HasField("schema"):
            return self._use_schema(Schema(self._info.schema))
        defaults = self._defaults_among(tree.leaves)
        others = {key: value for key, value in tree.leaves.items() if key not in defaults}
        proposed = infer_schema(Tree(others, tree.nodes), leading, self._forms).with_defaults(
            defaults
        )
        # Records that are refused must not give the table its schema.
        Encoder(proposed, self._info, ()).encode(_as_rows(proposed.columns(tree, leading), leading))
        self._table.propose_schema(proposed, deadline)
        # Only the description tells which of its keys every write must have. If it has no schema,
        # the table has just been made anew, and gets a proposal of its own.
        self._learn(self._table.refresh(deadline))
        return self._first_encoder(tree, leading, deadline)

    def _announce(self) -> None:
        """Lets this client's next sample see the records that have been accepted."""
        if self._announced != (accepted := self._lanes.accepted()):
            self._table.note_change()
            self._announced = accepted

    def flush(self, durable: bool = False, timeout: float | None = None) -> None:
        """Returns once the records so far can be sampled; with `durable`, once they are safe."""
        self._flush(durable, timeout, lambda _: False)

    def _flush(
        self, durable: bool, timeout: float | None, gives_up: Callable[[Outbox], bool]
    ) -> bool:
        check_not_forked()
        deadline, sender = self._deadline(timeout), self._only_sender
        is_stored = sender is not None and sender.outbox.flush_here(durable, deadline)
        is_stored = is_stored or self._lanes.flush(durable, deadline, gives_up)
        self._announce()
        return is_stored

    def _settle(self, timeout: float | None) -> bool:
        """Like `flush`, but returns False at once if records are held back."""
        return self._flush(False, timeout, lambda outbox: outbox.held_back)

    def _has_failed(self) -> bool:
        return self._lanes.has_failed()

    def _abort(self, why: Error) -> None:
        """Stops sending at once, and discards the records that are not yet confirmed."""
        self._lanes.abort(why)

    def close(self, timeout: float | None = None) -> None:
        """Flushes durably and gives up the streams. After a timeout, sending goes on."""
        check_not_forked()
        self._lanes.close(self._deadline(timeout))
        self._announce()

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if error is None:
            self.close()
        else:
            with contextlib.suppress(Error):
                self.close(min(self._timeout, HURRIED_SECONDS))

    def __reduce__(self) -> Any:
        raise TypeError("a writer cannot be pickled; pass its table, and open the writer there")


def _empty_nodes(tree: Tree) -> set[Key]:
    return tree.nodes.keys() - {key[:depth] for key in tree.leaves for depth in range(1, len(key))}


def _as_rows(columns: list[Column], leading: Shape) -> list[Column]:
    if len(leading) == 1:
        return columns
    count, arrays = math.prod(leading), map(as_indexable, columns)
    return [array.reshape(count, *array.shape[len(leading) :]) for array in arrays]


class Writer(_BaseWriter):
    """Writes one stream. Get one from `Table.writer`, and use it from one thread at a time.

    A call that is refused stores nothing and leaves the writer usable.
    """

    def append(self, record: Any, timeout: float | None = None) -> None:
        """Takes one step."""
        if not self._append_plain(record):
            self._write(record, 0, self._deadline(timeout))

    def extend(self, records: Any, timeout: float | None = None) -> None:
        """Takes records whose first dimension is time."""
        if not self._extend_plain(records):
            self._write(records, 1, self._deadline(timeout))

    def _extend_plain(self, records: Any) -> bool:
        encoder, sender, leaf = self._encoder, self._only_sender, records
        for name in encoder.schema.fields[0].key if encoder else ():
            leaf = leaf.get(name) if type(leaf) is dict else None
        if encoder is None or sender is None or sender.finishing or type(leaf) is not np.ndarray:
            return False
        check_not_forked()
        steps = len(leaf) if leaf.ndim else 0
        size = encoder.schema.record_bytes * steps
        fits = 0 < steps <= CHUNK_RECORDS and size <= min(CHUNK_BYTES, sender.outbox.max_bytes)
        parts = encoder.pack_plain(records, steps) if fits else None
        return parts is not None and sender.outbox.try_put(parts, size, one_stream(steps))

    def _write(self, records: Any, rank: int, deadline: Deadline) -> None:
        tree, leading = self._take_apart(records, rank, deadline)
        if self._says_nothing(leading):
            return
        encoder, columns = self._columns(tree, leading, deadline)
        self._lanes.put(encoder, _as_rows(columns, leading), None, deadline)


class VectorWriter(_BaseWriter):
    """Writes several streams in step. Get one from `Table.vector_writer`; see `Writer`.

    Where `mask` is false nothing is stored and no gap is left, which is how the filler step of
    Gymnasium's autoreset is left out.
    """

    def append(self, records: Any, mask: Any = None, timeout: float | None = None) -> None:
        """Takes one step of each stream: `records` and `mask` are shaped [streams]."""
        if mask is not None or not self._append_plain(records):
            self._write(records, mask, 1, self._deadline(timeout))

    def extend(self, records: Any, mask: Any = None, timeout: float | None = None) -> None:
        """`records` and `mask` are shaped [streams, time]."""
        self._write(records, mask, 2, self._deadline(timeout))

    def _write(self, records: Any, mask: Any, rank: int, deadline: Deadline) -> None:
        tree, leading = self._take_apart(records, rank, deadline, self._step_shape)
        if leading[0] != len(self._all_streams):
            raise InvalidArgument(
                f"the writer has {len(self._all_streams)} streams, "
                f"but the first dimension of the records is {leading[0]}"
            )
        kept = None if mask is None else _as_mask(mask, leading)
        if self._says_nothing(leading):
            return
        encoder, columns = self._columns(tree, leading, deadline)
        if rank == 1 and kept is None:
            self._lanes.put(encoder, columns, self._all_streams, deadline)
            return
        # Step by step, so that windows queue up in the same order as after single appends.
        where = np.nonzero((np.ones(leading, bool) if kept is None else kept).T)[::-1]
        self._lanes.put(encoder, [as_indexable(c)[where] for c in columns], where[0], deadline)

    def route(self, records: Any, streams: Any, timeout: float | None = None) -> Array:
        """Gives record i to the stream number `streams[i]`, for environments that are out of step.

        Returns the records' handles.
        """
        numbers, deadline = as_array(streams), self._deadline(timeout)
        tree, leading = self._take_apart(records, 1, deadline, numbers.shape[:1])
        count = len(self._all_streams)
        if numbers.shape != leading or not np.isin(numbers, self._all_streams).all():
            raise InvalidArgument(
                f"streams must hold one number from 0 to {count - 1} for each record"
            )
        numbers = numbers.astype(np.int64)
        if self._says_nothing(leading):
            return make_handles(numbers, numbers)
        encoder, columns = self._columns(tree, leading, deadline)
        # Read before the write: if a stream is replaced meanwhile, handles are stale, not wrong.
        ids, ends = self._lanes.next_handles()
        order = np.argsort(numbers, kind="stable")
        earlier = np.empty_like(numbers)
        earlier[order] = np.arange(len(order)) - np.searchsorted(numbers[order], numbers[order])
        self._lanes.put(encoder, columns, numbers if count > 1 else None, deadline)
        return make_handles(ids[numbers], ends[numbers] + earlier)


def _as_mask(mask: Any, leading: Shape) -> Array:
    array = as_array(mask)
    if array.dtype != bool or array.shape not in (leading, (*leading, 1)):
        raise InvalidArgument(
            f"the mask must be bool{list(leading)}, not {array.dtype}{list(array.shape)}"
        )
    return array.reshape(leading)
