"""A buffer's table, and its writer of one stream for each environment."""

from __future__ import annotations

import contextlib
import threading
import uuid
import weakref
from typing import Any

import numpy as np

from replayring._adapting import PrivateDaemon, check_records, refuse_leases
from replayring._base.errors import AlreadyExists, Error, InvalidArgument
from replayring._client import Client
from replayring._cluster.stats import TableStats
from replayring._records.inference import infer_schema
from replayring._records.key_info import describe_keys
from replayring._records.n_step import LAST_REWARDS
from replayring._records.tree import flatten
from replayring._table import Table
from replayring._write.writer import VectorWriter
from replayring.sb3._layout import Layout

_WHERE_KEYWORDS_GO = "It goes in replay_buffer_kwargs, which a model's load() takes too, as a whole"


class Link:
    """The table is opened on first use.

    `SAC.load` builds a buffer too. That must neither need a daemon, nor refuse or clear the table
    that the saved model has filled.
    """

    def __init__(
        self,
        client: Client | None,
        name: str,
        if_exists: str,
        layout: Layout,
        stream_capacity: int,
        n_envs: int,
        n_steps: int,
        seed: int | None,
    ) -> None:
        self.layout, self.n_envs, self.n_steps = layout, n_envs, n_steps
        self._client, self._name, self._if_exists = client, name, if_exists
        self._sizes = {"stream_capacity": stream_capacity, "max_records": stream_capacity * n_envs}
        self._seed = seed
        self._daemon: PrivateDaemon | None = None
        self._table: Table | None = None
        self._writer: VectorWriter | None = None
        self._is_flushed = True
        self._last_rewards = np.zeros((n_envs, n_steps), np.float32)
        self._start_anew()

    def _start_anew(self) -> None:
        # Names of its own, so that buffers which share the table do not fence each other.
        self.prefix = uuid.uuid4().hex[:12]
        self.streams = [f"{self.prefix}/{env}" for env in range(self.n_envs)]
        # Records that were added before a save, and that it no longer held.
        self.earlier_records = 0
        self._was_filled = False

    @property
    def table(self) -> Table:
        if self._table is None:
            self._table = self._prepared(self._if_exists)
        return self._table

    def _prepared(self, if_exists: str) -> Table:
        table = self._table or self._open(may_replace=if_exists == "clear")
        try:
            has_records = check_records(table, if_exists)
        except AlreadyExists as error:
            raise AlreadyExists(f"{error}. {_WHERE_KEYWORDS_GO}") from None
        # Clearing takes an admin's token, which a new table should not need.
        if has_records and if_exists == "clear":
            table.clear()
        if self._seed is not None:
            # Only a change of the seed restarts the draws.
            table.alter(seed=None)
            table.alter(seed=self._seed)
        return table

    def _open(self, may_replace: bool) -> Table:
        if self._client is None:
            self._daemon = PrivateDaemon()
            self._client = Client(self._daemon.address)
        example, options = self.layout.example(), self._sizes | self.layout.options()
        if self.n_steps > 1:
            example["next"][LAST_REWARDS] = np.zeros(self.n_steps, np.float32)
        try:
            return refuse_leases(self._client._join_table(self._name, example, options))
        except AlreadyExists as error:
            is_replaceable = _is_only_a_buffer(self._client.table(self._name), self.layout)
            if not (is_replaceable and may_replace):
                remedy = 'pass if_exists="clear" to replace it' if is_replaceable else "drop it"
                raise AlreadyExists(
                    f"{error}. Buffers that use one table must agree in their spaces, buffer_size, "
                    f"n_envs, n_steps, frame_stack and compression; {remedy}, or name another table"
                ) from error
        self._client.drop_table(self._name)
        return self._open(may_replace=False)

    def clear(self) -> None:
        """Empties the table, whatever `if_exists` says."""
        self.close()
        self._table = self._prepared("clear")
        self._start_anew()

    def append(self, step: dict[str, Any]) -> None:
        if self._writer is None:
            self._writer = self.table.vector_writer(self.streams)
            # The garbage collector may run on any thread, even one that closing waits for.
            closer = threading.Thread(target=_close, args=(self._writer, self._daemon), daemon=True)
            self._finalizer = weakref.finalize(self, closer.start)
            self._finalizer.atexit = False
        outcome = step["next"]
        if self.n_steps > 1:
            outcome[LAST_REWARDS] = np.column_stack([self._last_rewards[:, 1:], outcome["reward"]])
        self._is_flushed = False
        self._writer.append(step)
        self._last_rewards = outcome.get(LAST_REWARDS, self._last_rewards)

    def flushed(self) -> Table:
        """The table, with all that this buffer has added."""
        if self._writer is not None and not self._is_flushed:
            self._writer.flush()
            self._is_flushed = True
        return self.table

    def filled(self) -> Table:
        """Like `flushed`, but refuses an empty table, unless other buffers may yet fill it."""
        table = self.flushed()
        if not self._was_filled:
            if self._if_exists != "join" and not table.stats().size:
                raise InvalidArgument("the replay buffer is empty, so it cannot be sampled")
            self._was_filled = True
        return table

    def stats(self) -> TableStats:
        return self.flushed().stats()

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()
            self._finalizer.detach()
            self._writer = None


def _is_only_a_buffer(table: Table, layout: Layout) -> bool:
    """Whether it holds transitions of these spaces, and has no view or key that a user added."""
    keys = dict(table.schema or {})
    keys.pop(("next", LAST_REWARDS), None)
    expected = describe_keys(infer_schema(flatten(layout.example()), ()))
    return keys == expected and not table.stats().views


def _close(writer: VectorWriter, daemon: PrivateDaemon | None) -> None:
    """Holding `daemon` keeps it running until the writer is done with it."""
    with contextlib.suppress(Error):
        writer.close()
