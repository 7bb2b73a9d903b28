"""Turns a table's records into Minari's episodes."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from minari.data_collector import EpisodeBuffer

from replayring._base.arguments import Key
from replayring._datasets._boundaries import FLAGS, Boundaries, differ, is_set
from replayring._datasets._minari.losses import Losses
from replayring._datasets._minari.places import Places, no_such_part, under
from replayring._datasets._minari.spaces import check_storable, has_portable_name, shaped_like
from replayring._datasets._reading import Reply
from replayring._records.dtypes import BFLOAT16, JSON, STRING, Array
from replayring._records.schema import Field, Schema

Columns: TypeAlias = dict[Key, Array]
# The node of the infos that takes the keys which are no part of a Minari step.
_EXTRA = "extra"


class Episode(NamedTuple):
    columns: Columns
    is_finished: bool


class EpisodeMaker:
    def __init__(self, schema: Schema, places: Places, ends: Boundaries, losses: Losses) -> None:
        self._schema, self._places, self._ends, self._losses = schema, places, ends, losses
        self._single = {
            part: places[part]
            for part in ("reward", *FLAGS, "reset")
            if part in places and places[part] in schema
        }
        if "reward" not in self._single:
            raise no_such_part("reward", schema)
        self.actions = self._pairs("action")
        infos = self._pairs("info", "next_info")
        taken = {*self._single.values(), *_keys(self.actions), *_keys(infos)}
        self.observations = self._observations(taken)
        taken |= _keys(self.observations)
        for path, keys in (*self.observations.items(), *self.actions.items()):
            check_storable(schema.field(keys[0]), path)
        infos = {path or ("info",): keys for path, keys in infos.items()}
        infos |= {(_EXTRA, *f.key): [f.key] for f in schema.fields if f.key not in taken}
        self._infos = {p: keys for p, keys in infos.items() if self._fits(p, schema.field(keys[0]))}
        self.keys = {*taken - _keys(infos), *_keys(self._infos), *ends.keys}

    def _pairs(self, *parts: str) -> dict[Key, list[Key]]:
        """For each path within a part, its leaf and then its next value, where they exist."""
        pairs: dict[Key, list[Key]] = {}
        for node in (self._places[part] for part in parts if part in self._places):
            for key in under(self._schema, node):
                pairs.setdefault(key[len(node) :], []).append(key)
        return pairs

    def _observations(self, taken: set[Key]) -> dict[Key, list[Key]]:
        node, pairs = self._places["observation"], self._pairs("observation", "next_observation")
        # At the root, only a next value tells an observation from other keys.
        found = {
            path: keys
            for path, keys in pairs.items()
            if keys[0] == node + path and (node or keys[1:]) and taken.isdisjoint(keys)
        }
        if not found:
            raise no_such_part("observation", self._schema)
        return found

    def _fits(self, path: Key, field: Field) -> bool:
        is_text = field.dtype in (STRING, JSON) and not field.shape
        is_numbers = not field.dtype.is_text and field.nbytes > 0
        if not (fits := (is_text or is_numbers) and has_portable_name(path)):
            self._losses.of_key("keys that Minari cannot store were left out", field.key)
        return fits

    def cut(self, replies: Iterable[Reply]) -> Iterator[Episode]:
        """An episode may span replies, and is held in memory whole."""
        pending: list[Columns] = []
        for reply in replies:
            columns = reply.columns(self.keys)
            ends, jumps = self._ends.ends(columns, reply.count), self._jumps(columns, reply.count)
            if pending and reply.follows_gap:
                yield Episode(_joined(pending), False)
                pending = []
            elif pending:
                seam = _joined([_rows(pending[-1], -1, None), _rows(columns, 0, 1)])
                is_end = self._ends.ends(seam, 2)[0]
                if is_end or self._jumps(seam, 2)[0]:
                    yield self._ended(pending, is_end)
                    pending = []
            start = 0
            for last in np.flatnonzero(ends | jumps).tolist():
                yield self._ended([*pending, _rows(columns, start, last + 1)], ends[last])
                pending, start = [], last + 1
            if start < reply.count:
                pending.append(_rows(columns, start, None))
        if pending:
            yield Episode(_joined(pending), False)

    def _jumps(self, columns: Columns, count: int) -> Array:
        """Minari has one place for a next observation and the observation that follows."""
        jumps = np.zeros(count, bool)
        for now, following in (keys for keys in self.observations.values() if keys[1:]):
            first = columns[now]
            after = self._losses.convert(
                following, columns[following], first.dtype, first.shape[1:]
            )
            jumps[:-1] |= differ(after[:-1], first[1:])
        return jumps

    def _ended(self, parts: list[Columns], is_end: bool) -> Episode:
        if not is_end:
            self._losses.of_episode("were cut where the next observation is not the next record's")
        return Episode(_joined(parts), is_end)

    def buffer(self, columns: Columns, observation_space: Any, action_space: Any) -> Any:
        places, losses = self._places, self._losses
        observations = {
            keys[0]: self._one_more(columns, keys) for keys in self.observations.values()
        }
        terminated, truncated = self._flags(columns)
        reward = self._single["reward"]
        reset = columns[self._single["reset"]][0] if "reset" in self._single else None
        return EpisodeBuffer(
            observations=shaped_like(
                observation_space, places["observation"], observations, losses
            ),
            actions=shaped_like(action_space, places["action"], columns, losses),
            rewards=losses.convert(reward, columns[reward], np.dtype(np.float64), ()),
            terminations=terminated,
            truncations=truncated,
            infos=self._nested_infos(columns),
            **{name: reset.get(name) for name in ("seed", "options") if isinstance(reset, dict)},
        )

    def _one_more(self, columns: Columns, keys: list[Key]) -> Array:
        values, final = columns[keys[0]], columns[keys[-1]][-1:]
        if not keys[1:]:
            what = "with no next value in the table, each final observation repeats the one before"
            self._losses.of_key(what, keys[0])
        final = self._losses.convert(keys[-1], final, values.dtype, values.shape[1:])
        return np.concatenate([values, final])

    def _flags(self, columns: Columns) -> tuple[Array, Array]:
        flags = {
            flag: is_set(columns[self._single[flag]]) for flag in FLAGS if flag in self._single
        }
        never = np.zeros(len(columns[self._single["reward"]]), bool)
        if flags.keys() == {"done"}:
            what = "with no other flag in the table, these ends count as terminations"
            self._losses.of_key(what, self._single["done"])
        truncated = flags.get("truncated", never).copy()
        terminated = flags.get("terminated", flags.get("done", never) & ~truncated)
        truncated[-1] |= not terminated[-1]
        return terminated, truncated

    def _nested_infos(self, columns: Columns) -> dict[str, Any]:
        infos: dict[str, Any] = {}
        for path, keys in self._infos.items():
            values, dtype = columns[keys[-1]], self._schema.field(keys[-1]).dtype
            # Entry t + 1 belongs to action t, and entry 0 to the reset.
            blank = np.full_like(
                values[:1], "" if dtype is STRING else None if dtype is JSON else 0
            )
            if keys[1:] and differ(columns[keys[0]][1:], values[:-1]).any():
                self._losses.of_key("infos that differ from the step before were lost", keys[0])
            values = np.concatenate([columns[keys[0]][:1] if keys[1:] else blank, values])
            values = values.astype(np.float32) if dtype is BFLOAT16 else values
            node = infos
            for name in path[:-1]:
                node = node.setdefault(name, {})
            # Minari's Arrow storage cannot read back an array of single numbers.
            node[path[-1]] = list(map(json.dumps, values)) if dtype is JSON else list(values)
        return infos


def _keys(pairs: dict[Key, list[Key]]) -> set[Key]:
    return {key for keys in pairs.values() for key in keys}


def _rows(columns: Columns, start: int, stop: int | None) -> Columns:
    return {key: values[start:stop] for key, values in columns.items()}


def _joined(parts: list[Columns]) -> Columns:
    return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
