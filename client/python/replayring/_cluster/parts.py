"""The shards' parts of a batch, and their joining."""

from __future__ import annotations

from typing import Any

import numpy as np

from replayring._records.batch import Batch, join_ranges, parse_header
from replayring._records.dtypes import Array
from replayring._records.tree import Records
from replayring._records.wire import Plan, malformed, open_reply
from replayring.v1 import service_pb2 as pb
from replayring.v1.tensor_pb2 import Layout


class Part:
    """A shard's reply. Slices are taken from its front, so the fresh ones go first."""

    def __init__(self, reply: bytes) -> None:
        self.data, self.plan, header = open_reply(reply)
        response = parse_header(header, self.plan)
        self.slices, self.offer = response.slices, response.offer
        self.taken = 0

    def __len__(self) -> int:
        return len(self.slices.starts) - self.taken

    def take(self, most: int, only_fresh: bool) -> range:
        left = max(self.slices.fresh_count - self.taken, 0) if only_fresh else len(self)
        first, self.taken = self.taken, self.taken + min(most, left)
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
    has_spare_padding: bool,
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
    is_whole = len(used) == 1 and slices == len(used[0][0].slices.starts)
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
        described.add(part.slices, source, targets, len(first), scale)
        moves.append((part, source, targets))

    first_part, message = moves[0][0], described.finish(fresh_count)
    message.epoch, message.ends_epoch = first_part.slices.epoch, ends_epoch
    header = pb.SampleResponse(slices=message).SerializeToString()
    if is_whole and not has_spare_padding:
        return Batch(first_part.data, first_part.plan, header, missing_shards)
    leading: tuple[int, ...] = (slices,)
    copies = [(p.data, slice(s.start, s.stop), t) for p, s, t in moves]
    if has_spare_padding:
        leading = slices, int(described.lengths.max())
        copies = [(_with_width(data, leading[1]), s, t) for data, s, t in copies]
    elif len(first_part.plan.batch_size) == 1:
        rows, copies = _by_record(moves, described.lengths)
        leading = (rows,)
    plan = first_part.plan.with_leading(leading)
    return Batch(_scatter(copies, leading[0]), plan, header, missing_shards)


class _Description:
    def __init__(self, slices: int) -> None:
        self._message = pb.Slices()
        self._streams, self._starts, self.lengths = np.empty((3, slices), np.int64)
        self._weights = np.ones(slices)
        self._has_weights = False

    def add(self, part: pb.Slices, source: range, targets: Array, fresh: int, scale: float) -> None:
        taken = slice(source.start, source.stop)
        self._streams[targets] = np.add(part.streams[taken], len(self._message.stream_ids))
        self._message.stream_names.extend(part.stream_names)
        self._message.stream_ids.extend(part.stream_ids)
        self._starts[targets] = part.starts[taken]
        self.lengths[targets] = part.lengths[taken]
        if part.weights:
            self._has_weights = True
            self._weights[targets[fresh:]] = np.multiply(part.weights[taken][fresh:], scale)

    def finish(self, fresh_count: int) -> pb.Slices:
        self._message.streams.extend(self._streams.tolist())
        self._message.starts.extend(self._starts.tolist())
        self._message.lengths.extend(self.lengths.tolist())
        self._message.weights.extend(self._weights.tolist() if self._has_weights else ())
        self._message.fresh_count = fresh_count
        return self._message


def _by_record(
    moves: list[tuple[Part, range, Array]], lengths: Array
) -> tuple[int, list[tuple[Records, slice, Array]]]:
    """For a flat batch, whose rows are records and not slices."""
    first_rows, copies = np.cumsum(lengths) - lengths, []
    for part, source, targets in moves:
        rows = join_ranges(first_rows[targets], lengths[targets])
        start = sum(part.slices.lengths[: source.start])
        copies.append((part.data, slice(start, start + len(rows)), rows))
    return int(lengths.sum()), copies


def _with_width(data: Any, width: int) -> Any:
    """Cuts padded episodes to `width` columns, or repeats their last, which is all padding."""
    if isinstance(data, dict):
        return {name: _with_width(child, width) for name, child in data.items()}
    if width <= data.shape[1]:
        return data[:, :width]
    return data.take(np.arange(width), axis=1, mode="clip")


def _scatter(copies: list[tuple[Any, slice, Array]], rows: int) -> Any:
    model = copies[0][0]
    if isinstance(model, dict):
        # Shards agree on the leaves, but one may have an empty node more.
        return {
            name: _scatter([(data.get(name, {}), *where) for data, *where in copies], rows)  # type: ignore[misc]
            for name in model
        }
    joined = np.empty((rows, *model.shape[1:]), model.dtype)
    for data, source, targets in copies:
        if (data.dtype, data.shape[1:]) != (model.dtype, model.shape[1:]):
            raise malformed("the shards' parts of a batch have different leaves")
        joined[targets] = data[source]
    return joined
