"""A way of sampling a table's records. A table is its own view "default"."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterable
from concurrent.futures import Future
from typing import Any

from replayring._base.arguments import Deadline, KeyLike, as_bool, as_int, as_key
from replayring._base.errors import Error, InvalidArgument
from replayring._cluster.episodes import Episode, list_episodes
from replayring._cluster.remote_view import RemoteView
from replayring._cluster.stats import TableStats
from replayring._records.batch import Batch
from replayring._records.n_step import as_n_step
from replayring._records.options import decode_options
from replayring._records.table_info import view_options
from replayring._records.wire import parse_reply
from replayring._sample.epoch import EpochSampler, check_has_epochs
from replayring._sample.out import OutArrays
from replayring._sample.prefetch import Batches
from replayring._sample.sampler import Sampler, may_pipeline
from replayring._update.acknowledger import Acknowledger
from replayring._update.requests import UpdateResult
from replayring._update.updater import Updater
from replayring.v1 import service_pb2 as pb


class _Sampling:
    """The calls that a `Table` and a `View` share."""

    def __init__(self, view: RemoteView, updater: Updater) -> None:
        self._view, self._updater = view, updater
        self._remote, self._session = view.table, view.table.session
        self._usual_sampler: Sampler | None = None
        view.lease_holder = self._acknowledger = Acknowledger(view.table, view.name, updater)

    @property
    def options(self) -> dict[str, Any]:
        """As `create_table` or `view` takes them. While the daemon is away, those last seen."""
        with contextlib.suppress(Error):
            self._remote.refresh(Deadline(0))
        return decode_options(view_options(self._remote.info, self._view.name))

    def alter(self, *, evict: bool = False, timeout: float | None = None, **options: Any) -> None:
        """Changes options while writers and learners go on. Records, handles and priorities stay.

        None puts an option back to its default, or turns a mark off. A change that would evict
        records is refused without `evict`. Over shards, repeat a call that was interrupted.
        """
        self._view.alter(options, as_bool("evict", evict), self._session.deadline(timeout))

    def sample(
        self,
        slices: int,
        timeout: float | None = None,
        keys: Iterable[KeyLike] | None = None,
        fresh: bool = True,
        *,
        pad_value: float | None = None,
        beta: float | None = None,
        out: Any = None,
        at_least: int | None = None,
        n_step: int | None = None,
        gamma: float | None = None,
        reward_key: KeyLike | None = None,
        min_version: float | None = None,
    ) -> Batch:
        """Returns fresh windows and then fallback slices, waiting until it can serve them all.

        `keys` selects leaves or whole nodes. `fresh=False` leaves the fresh queue and the pacing
        alone. `pad_value` replaces the data of padded records. `beta` overrides `priority_beta`.
        With `at_least`, it waits only for that many slices, and returns up to `slices`. With
        `min_version`, units that have a record whose `version_key` is below it are dropped.

        `out` is a TensorDict or nested dict of arrays, such as pinned ones. Its keys are sampled
        and copied into them, and the batch's data are views of them.

        With `n_step`, each transition spans up to that many records. The value at `reward_key`, by
        default ("next", "reward"), is their sum, discounted by `gamma`, by default 0.99. The keys
        "gamma" and "steps_to_next_obs" are added. docs/transitions.md has the rules.
        """
        steps = None
        if n_step is not None or gamma is not None or reward_key is not None:
            steps = as_n_step(n_step, gamma, reward_key)
        session = self._session
        seconds = session.timeout if timeout is None else session.seconds(timeout)
        arrays = None
        if out is not None:
            if keys is not None:
                raise InvalidArgument("out selects the keys, so keys must not be given too")
            arrays = OutArrays(out)
            keys = arrays.keys
        is_usual = keys is None and pad_value is None and beta is None and at_least is None
        if not is_usual or fresh is not True or min_version is not None:
            sampler = Sampler(
                self._view, slices, keys, fresh, pad_value, beta, at_least, steps, min_version
            )
            return arrays.sample(sampler, Deadline(seconds)) if arrays else sampler.within(seconds)
        # Most learners make the same request each time, so the last one is kept encoded.
        usual = self._usual_sampler
        if (
            usual is None
            or usual.slices != slices
            or type(slices) is not int
            or usual.n_step != steps
            or usual.info is not self._remote.info
        ):
            usual = self._usual_sampler = Sampler(self._view, slices, n_step=steps)
        return usual.within(seconds)

    def batches(
        self,
        slices: int,
        prefetch: int = 2,
        timeout: float | None = None,
        keys: Iterable[KeyLike] | None = None,
        fresh: bool = True,
        *,
        pad_value: float | None = None,
        beta: float | None = None,
        at_least: int | None = None,
        n_step: int | None = None,
        gamma: float | None = None,
        reward_key: KeyLike | None = None,
        min_version: float | None = None,
    ) -> Batches[Batch]:
        """Calls `sample` without end, staying up to `prefetch` batches ahead."""
        steps = as_n_step(n_step, gamma, reward_key)
        return Batches(
            Sampler(self._view, slices, keys, fresh, pad_value, beta, at_least, steps, min_version),
            functools.partial(may_pipeline, self._view),
            as_int("prefetch", prefetch, low=0),
            self._session.seconds(timeout),
        )

    def epoch(
        self,
        slices: int,
        number: int | None = None,
        *,
        prefetch: int = 0,
        timeout: float | None = None,
        keys: Iterable[KeyLike] | None = None,
        pad_value: float | None = None,
        n_step: int | None = None,
        gamma: float | None = None,
        reward_key: KeyLike | None = None,
    ) -> Batches[Batch]:
        """Batches to the end of the epoch in progress, or of a new one. The last may be short.

        It needs `fallback="epoch"`. Learners that give the same `number`, counted from 1, share
        that epoch even if one comes late: if it is over by then, that one gets no batch.
        """
        steps = as_n_step(n_step, gamma, reward_key)
        sampler = Sampler(self._view, slices, keys, pad_value=pad_value, n_step=steps)
        number = None if number is None else as_int("the epoch's number", number, low=1)
        prefetch, seconds = as_int("prefetch", prefetch, low=0), self._session.seconds(timeout)
        check_has_epochs(self._view, Deadline(seconds))
        return Batches(EpochSampler(sampler, number), lambda: False, prefetch, seconds)

    def can_sample(self, slices: int, fresh: bool = True) -> bool:
        """Whether `sample` would be served now."""
        fields: dict[str, Any] = {
            "table": self._remote.name,
            "view": self._view.name,
            "slices": as_int("the number of slices", slices),
            "fresh": as_bool("fresh", fresh),
        }
        request, deadline = pb.CanSampleRequest(**fields), self._session.deadline()
        reply = self._session.shards.call_only("CanSample", request.SerializeToString(), deadline)
        if reply is not None:
            return parse_reply(pb.CanSampleResponse, reply).can_sample
        return self._view.gatherer(deadline).can_sample(pb.SampleRequest(**fields), deadline)

    def ack(
        self,
        receipt: bytes,
        patch: Any = None,
        handles: Any = None,
        timeout: float | None = None,
    ) -> bool:
        """Like `Batch.ack`, for the receipts of one or more batches, joined. Any process may.

        It returns whether all their units are finished, by this call or an earlier one.
        """
        return self._acknowledger.acknowledge(receipt, patch, handles, timeout)

    def release(self, receipt: bytes, timeout: float | None = None) -> None:
        """Like `Batch.release`, for the receipts of one or more batches, joined."""
        self._acknowledger.release(receipt, timeout)

    def update_priorities(
        self, handles: Any, priorities: Any, timeout: float | None = None
    ) -> UpdateResult:
        """A slice is drawn by the priority of its first record. Each view has its own."""
        seconds = self._session.seconds(timeout)
        return self._updater.apply_priorities(handles, priorities, self._view.name, seconds)

    def update_priorities_async(
        self, handles: Any, priorities: Any, timeout: float | None = None
    ) -> Future[UpdateResult]:
        """See `Table.update_async`."""
        update = self._updater.encode_priorities(handles, priorities, self._view.name)
        return self._updater.submit(update, timeout)

    def episodes(self, total: KeyLike | None = None) -> list[Episode]:
        """The episodes that are held, unfinished ones too, in order of stream name and position.

        `total` is a key of one number, such as the reward, to sum over each.
        """
        return list_episodes(self._view, None if total is None else as_key(total))

    def stats(self) -> TableStats:
        """The sums over the shards that are there."""
        return self._view.stats()


class View(_Sampling):
    """Get one from `Table.view`. It is thread-safe and can be pickled.

    It has its own fresh queue, priorities, pacing, seed and counts. Its records and their handles
    are those of `table`.
    """

    def __init__(self, table: Any, name: str) -> None:
        super().__init__(RemoteView(table._remote, name), table._updater)
        # The `Table` that made it. Its type would need an import circle.
        self.table = table
        self.name = name

    def __reduce__(self) -> tuple[Any, ...]:
        return View, (self.table, self.name)

    def __repr__(self) -> str:
        return f"<View {self.name!r} of {self.table.name!r} at {self.table.client.address}>"
