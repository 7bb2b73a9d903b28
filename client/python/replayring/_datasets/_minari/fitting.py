"""Gives an episode's columns the keys, dtypes and shapes of a table's schema."""

from __future__ import annotations

from typing import Any

import numpy as np

from replayring._base.arguments import Key, key_name
from replayring._base.errors import InvalidArgument
from replayring._datasets._boundaries import FLAGS, Boundaries
from replayring._datasets._minari.losses import Losses
from replayring._datasets._minari.places import Places, under
from replayring._datasets._minari.spaces import discrete_leaves, to_one_hot
from replayring._records.dtypes import STRING, Array
from replayring._records.n_step import LAST_REWARDS, last_rewards
from replayring._records.schema import Field, Schema
from replayring.v1.table_pb2 import TableInfo

# Starts the names of the keys in which a TorchRL buffer notes its containers. They are all zeros.
_MARKER = "@torchrl"


class Fitter:
    def __init__(
        self, dataset: Any, info: TableInfo, schema: Schema, places: Places, losses: Losses
    ) -> None:
        ends, self._priority_key = Boundaries(info, schema), tuple(info.options.priority_key.path)
        self._schema, self._places, self._ends, self._losses = schema, places, ends, losses
        spaces = dict.fromkeys(("observation", "next_observation"), dataset.observation_space)
        self._one_hot = {
            key: leaf
            for part, space in (spaces | {"action": dataset.action_space}).items()
            if part in places
            for key, leaf in discrete_leaves(space, places[part])
            if key in schema and leaf.n > 1 and schema.field(key).shape == (leaf.n,)
        }
        self._infos = {*under(schema, places.get("info")), *under(schema, places.get("next_info"))}
        self._flags = {places.get(flag) for flag in FLAGS}
        # In TorchRL's layout no step starts at an end, and none leads to a beginning.
        self._never_set = {("next", *key) for key in ends.init_keys}
        self._never_set |= {(flag,) for flag in FLAGS if ("next", flag) in schema}

    def fit(self, columns: dict[Key, Array], count: int, number: int) -> dict[Key, Array]:
        """`number` counts the episodes, and gives each its trajectory id."""
        for part in ("observation", "action"):
            node = self._places[part]
            if not any(key[: len(node)] == node and key in self._schema for key in columns):
                raise InvalidArgument(f"its {part} does not have the parts of {key_name(node)}")
        fitted = {}
        for key, values in columns.items():
            if key not in self._schema:
                self._note_left_out(key, columns)
                continue
            field = self._schema.field(key)
            if key in self._one_hot:
                values = to_one_hot(self._one_hot[key], key, values)
            try:
                fitted[key] = self._losses.convert(key, values, field.dtype.numpy, field.shape)
            except InvalidArgument:
                if key not in self._infos:
                    raise
                self._losses.of_key("infos of another dtype or shape were left out", key)
        self._add_last_rewards(fitted)
        for field in self._schema.fields:
            if field.key not in fitted and field.key not in self._schema.defaults:
                fitted[field.key] = self._filler(field, count, number)
        return fitted

    def _add_last_rewards(self, fitted: dict[Key, Array]) -> None:
        """Under VecNormalize, a Stable-Baselines3 buffer makes its returns from these alone."""
        key, rewards = ("next", LAST_REWARDS), fitted.get(("next", "reward"))
        if key in self._schema and key not in fitted and rewards is not None and rewards.ndim == 1:
            field = self._schema.field(key)
            if len(field.shape) == 1 and field.dtype.numpy == rewards.dtype:
                fitted[key] = last_rewards(np.zeros(field.shape, rewards.dtype), rewards)

    def _note_left_out(self, key: Key, columns: dict[Key, Array]) -> None:
        # A flag that is never set, or that follows from the others, is no loss.
        if key in self._flags:
            is_done = key == self._places.get("done")
            kept = [flag for flag in self._flags if flag is not None and flag in self._schema]
            if len(kept) == 2 or (not is_done and not columns[key].any()):
                return
        self._losses.of_key("keys that the table lacks were left out", key)

    def _filler(self, field: Field, count: int, number: int) -> Array:
        values = np.zeros((count, *field.shape), field.dtype.numpy)
        if field.dtype.is_text:
            if field.key not in self._infos:
                raise InvalidArgument(f"it has nothing for {key_name(field.key)}; give a default")
            values.fill(
                "" if field.dtype is STRING else b"" if field.dtype.name == "bytes" else None
            )
        if field.key in self._ends.init_keys:
            values[0] = 1
        elif field.key in self._ends.trajectory_keys:
            # Actors count their own from 0 up.
            values[:] = np.array(-1 - number).astype(values.dtype)
        elif field.key in self._ends.end_keys:
            values[-1] = 1
        elif field.key == self._priority_key:
            # With a priority of 0 they would never be drawn.
            values[:] = 1
            self._losses.of_key("priorities that episodes lack were set to 1", field.key)
        elif field.key not in self._never_set and not field.key[-1].startswith(_MARKER):
            self._losses.of_key("keys that episodes lack were filled with zeros", field.key)
        return values
