"""What `Table.sample` returns."""

from __future__ import annotations

import functools
from typing import Any, Protocol

import numpy as np

from replayring._base.cached import cached_property
from replayring._base.errors import InvalidArgument
from replayring._records.dtypes import Array, Shape
from replayring._records.handles import HANDLE, make_handles
from replayring._records.plan import Plan
from replayring._records.slices import Header, pack, parse_header
from replayring._records.tree import Records

_NO_DATA = np.empty(0, np.uint8)
_MAX_CACHED_RECORDS = 1 << 16


def join_ranges(starts: Array, lengths: Array) -> Array:
    """The concatenation of `arange(start, start + length)` for each start and length."""
    offsets = np.cumsum(lengths) - lengths
    joined: Array = np.repeat(starts - offsets, lengths) + np.arange(lengths.sum())
    return joined


def _steps(shape: Shape) -> Array:
    """int64 [records, 2]: what each record's handle adds to the first of its slice."""
    steps = np.zeros((*shape, 2), np.int64)
    steps[..., 1] = np.arange(shape[1])
    return steps.reshape(-1, 2)


# NumPy adds arrays of one shape many times faster than it broadcasts over pairs.
_cached_steps = functools.lru_cache(maxsize=8)(_steps)


class LeaseHolder(Protocol):
    """A view's side of a batch's leases. See Acknowledger."""

    def hold(self, receipt: bytes, seconds: float, owner: object) -> None: ...

    def keep(self, receipt: bytes) -> None: ...

    def discard(self, receipt: bytes) -> None: ...

    def acknowledge(
        self, receipt: bytes, patch: Any, handles: Any, timeout: float | None
    ) -> bool: ...

    def release(self, receipt: bytes, timeout: float | None) -> None: ...


class Batch:
    """Sampled slices, fresh ones first.

    `data` is nested dicts of writable NumPy arrays shaped [slices, L, ...]. In a table of
    transitions, or one whose slices can be short and unpadded, they are [records, ...] and
    `lengths` divides them. So are episodes, unless they are padded. The other arrays have one entry
    a slice, except for `handles`. `missing_shards` were away, and so have no part in the batch.
    """

    _parsed: Header | None = None
    _holder: LeaseHolder | None = None

    def __init__(
        self,
        data: Records,
        plan: Plan,
        header: bytes,
        missing_shards: tuple[int, ...] = (),
        packed: Array = _NO_DATA,
    ) -> None:
        """`packed` is the reply's data, where the header may say that the slices are."""
        self.data = data
        self.missing_shards = missing_shards
        self._plan = plan
        # Most learners never look at the rest, so the header is parsed on demand.
        self._serialized, self._packed = header, packed

    def __len__(self) -> int:
        return self._header().count

    def __repr__(self) -> str:
        return f"<Batch of {len(self)} slices, {self._header().slices.fresh_count} of them fresh>"

    def __reduce__(self) -> tuple[Any, ...]:
        # The copy has the receipt.
        self._keep_leases()
        header, packed = self._repacked()
        return Batch, (self.data, self._plan, header, self.missing_shards, packed)

    def _header(self) -> Header:
        if (parsed := self._parsed) is None:
            parsed = self._parsed = parse_header(self._serialized, self._plan)
        return parsed

    def _repacked(self) -> tuple[bytes, Array]:
        """The header and its tensors, without the rest of the reply."""
        header, data = self._header(), self._packed
        return pack(header.slices, header.firsts(data), header.lengths(data), header.weights(data))

    @cached_property
    def streams(self) -> list[str]:
        return self._header().streams(self._packed)

    @cached_property
    def starts(self) -> Array:
        """The position of each slice's first record."""
        return self._header().firsts(self._packed)[:, 1].copy()

    @cached_property
    def lengths(self) -> Array:
        """Records, without padding."""
        return self._header().lengths(self._packed).copy()

    @cached_property
    def fresh(self) -> Array:
        return np.arange(len(self)) < self._header().slices.fresh_count

    @cached_property
    def weights(self) -> Array:
        """Importance weights: 1 for a fresh slice, and in a table without priorities."""
        weights = self._header().weights(self._packed)
        return np.ones(len(self), np.float32) if weights is None else weights.copy()

    @property
    def epoch(self) -> int | None:
        """The number of its epoch, counted from 1. None without `fallback="epoch"`."""
        return self._header().slices.epoch or None

    @property
    def ends_epoch(self) -> bool:
        """Whether its epoch has nothing more to serve."""
        return self._header().slices.ends_epoch

    @cached_property
    def handles(self) -> Array:
        """One for each record, for `update` and `update_priorities`. Index it like the data."""
        header = self._header()
        firsts, shape = header.firsts(self._packed), header.shape
        if len(shape) == 2:
            pairs = firsts.repeat(shape[1], 0)
            pairs += (_cached_steps if len(pairs) <= _MAX_CACHED_RECORDS else _steps)(shape)
            handles: Array = np.ndarray(shape, HANDLE, pairs)
            if not header.are_all_full:
                is_padding = np.arange(shape[1]) >= header.lengths(self._packed)[:, None]
                handles["position"][is_padding] = -1
            return handles
        if header.are_all_full:
            # A copy, so that handles that are kept do not keep the whole batch.
            return np.ndarray(shape, HANDLE, firsts.copy())
        lengths = header.lengths(self._packed)
        return make_handles(np.repeat(firsts[:, 0], lengths), join_ranges(firsts[:, 1], lengths))

    @property
    def receipt(self) -> bytes | None:
        """For `view.ack`, in any process. None unless the view has a `lease`.

        Once it has been read, the leases are renewed even if the batch itself is dropped.
        """
        self._keep_leases()
        return self._header().slices.receipt or None

    @cached_property
    def deliveries(self) -> Array:
        """How often each slice has been served, this time included. 1 without a `lease`."""
        return self._header().deliveries()

    def ack(self, patch: Any = None, timeout: float | None = None) -> bool:
        """Applies the patch and finishes the units, as one durable event.

        The leaves of `patch` start with the shape of `handles`. It returns False, and applies
        nothing, for units whose lease has ended in another way: those are served again.
        """
        holder, handles = self._own_holder("ack"), None if patch is None else self.handles
        return holder.acknowledge(self._header().slices.receipt, patch, handles, timeout)

    def release(self, timeout: float | None = None) -> None:
        """Puts the units back at the front of the queue, unless they are finished."""
        self._own_holder("release").release(self._header().slices.receipt, timeout)

    def _own_holder(self, call: str) -> LeaseHolder:
        if self._holder is not None:
            return self._holder
        if self._header().slices.receipt:
            raise InvalidArgument(
                f"a copy of a batch has no client; use view.{call}(batch.receipt)"
            )
        raise InvalidArgument(f"there is nothing to {call}: the batch's view has no lease")

    def _hold_leases(self, holder: LeaseHolder) -> bool:
        """Has the leases renewed while the batch lives. Returns whether it has any."""
        slices = self._header().slices
        if slices.receipt:
            self._holder = holder
            holder.hold(slices.receipt, slices.lease_seconds, self)
        return bool(slices.receipt)

    def _keep_leases(self) -> None:
        if self._holder is not None:
            self._holder.keep(self._header().slices.receipt)

    def _discard(self) -> None:
        """Gives back the leases of a batch that was fetched ahead, and that nobody will get."""
        if self._holder is not None:
            self._holder.discard(self._header().slices.receipt)

    def to_tensordict(self) -> Any:
        """A TensorDict that shares the memory of `data`."""
        return self._plan.to_tensordict(self.data)
