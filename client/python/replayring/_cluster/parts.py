"""The shards' parts of a batch, and their joining."""

from __future__ import annotations

from typing import Any

import numpy as np

from replayring._records.batch import Batch, join_ranges
from replayring._records.dtypes import Array
from replayring._records.plan import Plan
from replayring._records.ragged import Ragged, join_records, split_records
from replayring._records.slices import Header, pack
from replayring._records.tree import Records
from replayring._records.wire import malformed, open_with_data
from replayring.v1 import service_pb2 as pb
from replayring.v1.tensor_pb2 import Layout


class Part:
    """A shard's reply. Slices are taken from its front, so the fresh ones go first."""

    def __init__(self, reply: bytes, lent: Array | None) -> None:
        self.data, self.plan, serialized, self.memory = open_with_data(reply, lent)
        header = Header(serialized, self.plan)
        self.slices, self.offer, self.count = header.slices, header.response.offer, header.count
        self.firsts, self.lengths = header.firsts(self.memory), header.lengths(self.memory)
        self.weights = header.weights(self.memory)
        self.deliveries = header.deliveries() if self.slices.receipt else None
        self.taken, self.stop = 0, self.count

    def __len__(self) -> int:
        return self.stop - self.taken

    def take(self, most: int, only_fresh: bool) -> range:
        left = max(self.slices.fresh_count - self.taken, 0) if only_fresh else len(self)
        first, self.taken = self.taken, self.taken + min(most, left, len(self))
        return range(first, self.taken)


def empty_batch(epoch: int, missing_shards: tuple[int, ...]) -> Batch:
    """The answer to a request for an epoch that is over."""
    plan = Plan(Layout(nodes=[{"batch_size": [0]}]).SerializeToString())
    header = pb.SampleResponse(slices={"epoch": epoch, "ends_epoch": True})
    return Batch({}, plan, header.SerializeToString(), missing_shards)


def join(
    parts: list[Part],
    slices: int,
    random: np.random.Generator,
    *,
    smallest_weight: float,
    beta: float,
    ends_epoch: bool,
    missing_shards: tuple[int, ...],
) -> Batch:
    """Takes fresh slices first, and the others in a random order."""
    fresh: list[range] = []
    fallback: list[range] = []
    left = slices
    for taken, only_fresh in ((fresh, True), (fallback, False)):
        for part in parts:
            taken.append(part.take(left, only_fresh))
            left -= len(taken[-1])
    fresh_count = sum(map(len, fresh))
    used = [(p, f, b) for p, f, b in zip(parts, fresh, fallback, strict=True) if f or b]
    is_whole = len(used) == 1 and slices == used[0][0].count
    shuffled = np.arange(fresh_count, slices)
    if not is_whole:
        random.shuffle(shuffled)

    described = _Description(slices)
    moves: list[tuple[Part, range, Array]] = []
    next_fresh = next_fallback = 0
    for part, first, rest in used:
        source = range(first.start if first else rest.start, rest.stop if rest else first.stop)
        targets = np.concatenate(
            [np.arange(next_fresh, next_fresh + len(first)), shuffled[next_fallback:][: len(rest)]]
        )
        next_fresh, next_fallback = next_fresh + len(first), next_fallback + len(rest)
        own = part.offer.smallest_weight
        # A shard scales weights by its own smallest priority, and one table by the smallest of all.
        scale = (min(smallest_weight, own) / own) ** beta if own else 1.0
        described.add(part, source, targets, len(first), scale)
        moves.append((part, source, targets))

    first_part, message = moves[0][0], described.message
    message.fresh_count = fresh_count
    message.epoch, message.ends_epoch = first_part.slices.epoch, ends_epoch
    header, packed = described.pack()
    has_spare_padding = first_part.slices.spare_padding
    if is_whole and not has_spare_padding:
        return Batch(first_part.data, first_part.plan, header, missing_shards, packed)
    leading: tuple[int, ...] = (slices,)
    copies = [(p.data, slice(s.start, s.stop), t) for p, s, t in moves]
    if has_spare_padding:
        leading = slices, int(described.lengths.max())
        copies = [(_with_width(data, leading[1]), s, t) for data, s, t in copies]
    elif any(part.plan.batch_size[0] != part.count for part, _, _ in moves):
        rows, copies = _by_record(moves, described.lengths)
        leading = (rows,)
    plan = first_part.plan.with_leading(leading)
    return Batch(_scatter(copies, leading[0]), plan, header, missing_shards, packed)


class _Description:
    def __init__(self, slices: int) -> None:
        self.message = pb.Slices()
        self._firsts, self.lengths = np.empty((slices, 2), np.int64), np.empty(slices, np.int64)
        self._weights: Array | None = None
        self._deliveries: Array | None = None

    def add(self, part: Part, source: range, targets: Array, fresh: int, scale: float) -> None:
        taken = slice(source.start, source.stop)
        self.message.stream_names.extend(part.slices.stream_names)
        self.message.stream_ids.extend(part.slices.stream_ids)
        self._firsts[targets] = part.firsts[taken]
        self.lengths[targets] = part.lengths[taken]
        if part.weights is not None:
            if self._weights is None:
                self._weights = np.ones(len(self.lengths))
            self._weights[targets[fresh:]] = part.weights[taken][fresh:].astype(float) * scale
        if part.deliveries is not None:
            self.message.receipt += part.slices.receipt
            self.message.lease_seconds = part.slices.lease_seconds
            if self._deliveries is None:
                self._deliveries = np.ones(len(self.lengths), np.int64)
            self._deliveries[targets] = part.deliveries[taken]

    def pack(self) -> tuple[bytes, Array]:
        if self._deliveries is not None:
            self.message.deliveries[:] = self._deliveries.tolist()
        return pack(self.message, self._firsts, self.lengths, self._weights)


def _by_record(
    moves: list[tuple[Part, range, Array]], lengths: Array
) -> tuple[int, list[tuple[Records, slice, Array]]]:
    """For a flat batch, whose rows are records and not slices."""
    first_rows, copies = np.cumsum(lengths) - lengths, []
    for part, source, targets in moves:
        rows = join_ranges(first_rows[targets], lengths[targets])
        start = int(part.lengths[: source.start].sum())
        copies.append((part.data, slice(start, start + len(rows)), rows))
    return int(lengths.sum()), copies


def _with_width(data: Any, width: int) -> Any:
    """Cuts padded episodes to `width` columns, or repeats their last, which is all padding."""
    if isinstance(data, dict):
        return {name: _with_width(child, width) for name, child in data.items()}
    if isinstance(data, Ragged):
        return join_records(_with_width(split_records(data), width), data.values)
    if width <= data.shape[1]:
        return data[:, :width]
    return data.take(np.arange(width), axis=1, mode="clip")


def _row_type(leaf: Any) -> tuple[Any, ...] | None:
    return (leaf.values.dtype, leaf.values.shape[1:]) if isinstance(leaf, Ragged) else None


def _scatter(copies: list[tuple[Any, slice, Array]], rows: int) -> Any:
    model = copies[0][0]
    if isinstance(model, dict):
        # Shards agree on the leaves, but one may have an empty node more.
        return {
            name: _scatter([(data.get(name, {}), *where) for data, *where in copies], rows)  # type: ignore[misc]
            for name in model
        }
    if len({_row_type(data) for data, _, _ in copies}) > 1:
        raise malformed("the shards' parts of a batch have different leaves")
    if isinstance(model, Ragged):
        records = [(split_records(data), source, targets) for data, source, targets in copies]
        return join_records(_scatter(records, rows), model.values)
    joined = np.empty((rows, *model.shape[1:]), model.dtype)
    for data, source, targets in copies:
        if (data.dtype, data.shape[1:]) != (model.dtype, model.shape[1:]):
            raise malformed("the shards' parts of a batch have different leaves")
        joined[targets] = data[source]
    return joined
