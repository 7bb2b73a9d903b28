"""Turns a Minari episode into records, one for each action."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from replayring._base.arguments import Key, key_name
from replayring._base.errors import InvalidArgument
from replayring._datasets._boundaries import FLAGS
from replayring._datasets._minari.losses import Losses
from replayring._datasets._minari.places import Places
from replayring._records.containers import as_document
from replayring._records.dtypes import BY_NAME, Array
from replayring._records.tree import Forms


def leaves_of(value: Any, path: Key = ()) -> Iterator[tuple[Key, Array]]:
    if isinstance(value, Mapping | tuple):
        for name, child in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from leaves_of(child, (*path, str(name)))
        return
    # NumPy's own strings would lose trailing NULs.
    is_text = isinstance(value, list) and value and isinstance(value[0], str)
    array = np.array(value, object) if is_text else np.asarray(value)
    yield path, array.astype(object) if array.dtype.kind in "SUT" else array


def _decoded(values: Array) -> Array:
    """HDF5 gives the strings of infos back as bytes."""
    try:
        texts = [value.decode() if isinstance(value, bytes) else value for value in values.flat]
    except UnicodeDecodeError:
        return values
    return np.fromiter(texts, object, values.size).reshape(values.shape)


def _as_documents(leaves: Mapping[Key, Array], count: int) -> Array:
    documents: list[dict[str, Any]] = [{} for _ in range(count)]
    for path, values in leaves.items():
        for node, value in zip(documents, as_document(values), strict=True):
            for name in path[:-1]:
                node = node.setdefault(name, {})
            node[path[-1]] = value
    return np.fromiter(documents, object, count)


class StepMaker:
    def __init__(
        self, places: Places, forms: Forms, reward_dtype: np.dtype[Any] | None, losses: Losses
    ) -> None:
        """Without `reward_dtype`, the table's schema decides."""
        self._places, self._reward_dtype, self._losses = places, reward_dtype, losses
        json = forms.json | forms.documents
        self._json_parts = [part for part in ("info", "next_info") if places.get(part) in json]

    def columns(self, episode: Any, metadata: Mapping[str, Any]) -> dict[Key, Array]:
        count, columns = len(episode), dict[Key, Array]()
        for part, path, values in self._parts(episode, metadata):
            if part in self._places:
                key = self._places[part] + path
                if len(values) != count:
                    raise InvalidArgument(
                        f"its {count} rewards do not match its {key_name((part, *path))}; an "
                        "episode has an action for each reward, and one more observation"
                    )
                if not key or key in columns:
                    raise InvalidArgument(f"the {part} needs a key of its own; name it in keys=")
                columns[key] = values
        return columns

    def _parts(self, episode: Any, metadata: Mapping[str, Any]) -> Iterator[tuple[str, Key, Array]]:
        count = len(episode)
        for path, values in leaves_of(episode.observations):
            yield "observation", path, values[:-1]
            yield "next_observation", path, values[1:]
        for path, values in leaves_of(episode.actions):
            yield "action", path, values
        rewards = np.asarray(episode.rewards).reshape(count, -1)
        if self._reward_dtype is not None:
            key = self._places["reward"]
            rewards = self._losses.convert(key, rewards, self._reward_dtype, rewards.shape[1:])
        yield "reward", (), rewards
        for part, flags in zip(FLAGS, self._flags(episode), strict=True):
            yield part, (), flags
        if "info" in self._places or "next_info" in self._places:
            infos = list(self._infos(episode.infos or {}, count))
            yield from (info for info in infos if info[0] not in self._json_parts)
            for part in self._json_parts:
                leaves = {path: values for own, path, values in infos if own == part}
                yield part, (), _as_documents(leaves, count)
        resets = np.full(count, None)
        resets[0] = as_document({name: metadata.get(name) for name in ("seed", "options")})
        yield "reset", (), resets

    def _flags(self, episode: Any) -> tuple[Array, Array, Array]:
        terminated, truncated = (
            np.array(flags, bool).reshape(-1, 1)
            for flags in (episode.terminations, episode.truncations)
        )
        if not terminated[-1] | truncated[-1]:
            truncated[-1] = True
            self._losses.of_episode("had no end flag, and now end as truncated")
        done = terminated | truncated
        if done[:-1].any():
            self._losses.of_episode("have an end flag before their end, where the table cuts them")
        return done, terminated, truncated

    def _infos(self, infos: Any, count: int) -> Iterator[tuple[str, Key, Array]]:
        for path, values in leaves_of(infos):
            is_known = values.dtype == object or values.dtype.name in BY_NAME
            if not is_known or values.shape[:1] not in ((count,), (count + 1,)):
                self._losses.of_key("infos that lack a value for each step were left out", path)
                continue
            values = _decoded(values) if values.dtype == object else values
            yield "next_info", path, values[-count:]
            if len(values) > count:
                yield "info", path, values[:-1]
