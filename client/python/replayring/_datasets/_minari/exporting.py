"""Saves a table's episodes as a Minari dataset."""

from __future__ import annotations

import inspect
import shutil
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium
import minari
from minari.dataset.minari_dataset import parse_dataset_id
from minari.storage import get_dataset_path

from replayring._base.arguments import KeyLike
from replayring._base.errors import InvalidArgument
from replayring._cluster.remote_table import RemoteTable
from replayring._datasets._boundaries import FLAGS, Boundaries
from replayring._datasets._minari.episodes import EpisodeMaker
from replayring._datasets._minari.losses import Losses
from replayring._datasets._minari.places import find_places
from replayring._datasets._minari.spaces import infer_space, paths_of
from replayring._datasets._reading import Reply, Streams, read_keys
from replayring._datasets._reporting import progress_bar, warn
from replayring._records.schema import Schema

_SPACES = ("observation_space", "action_space")


def export_dataset(
    table: RemoteTable,
    dataset_id: str,
    progress: bool,
    keys: Mapping[str, KeyLike | None],
    finished_only: bool,
    options: dict[str, Any],
) -> Any:
    _check_request(dataset_id, options)
    schema, streams = table.fetch_schema(table.session.deadline()), table.streams()
    if schema is None or all(stream.end == stream.oldest for _, stream in streams):
        raise InvalidArgument(f"table {table.name!r} has no records to export")
    places, losses, notes = find_places(keys, schema, table.info.options), Losses(), list[str]()
    ends = Boundaries(table.info, schema, (places[flag] for flag in FLAGS if flag in places))
    maker = EpisodeMaker(schema, places, ends, losses)
    spaces = _choose_spaces(table, schema, streams, maker, options, notes)
    reader = read_keys(table, schema, maker.keys, streams)

    def replies() -> Iterator[Reply]:
        read = 0
        with progress_bar(reader.total, f"exporting {table.name!r}", progress) as bar:
            for reply in reader:
                yield reply
                read += reply.count
                bar.update(reply.count)
        if read < reader.total:
            notes.append(f"{reader.total - read:,} records were overwritten before their export")

    def buffers() -> Iterator[Any]:
        is_empty = True
        for columns, is_finished in maker.cut(replies()):
            if not is_finished:
                fate = "were left out" if finished_only else "now end as truncated"
                losses.of_episode(f"were unfinished, and {fate}")
            if is_finished or not finished_only:
                is_empty = False
                yield maker.buffer(columns, *spaces.values())
        if is_empty:
            raise InvalidArgument(f"table {table.name!r} has no finished episode to export")

    # Minari's default would store images as JPEG, which changes them.
    dataset = _create(dataset_id, buffers(), {"jpeg_encoding": False} | options | spaces)
    if evicted := sum(stream.oldest > 0 and stream.end > stream.oldest for _, stream in streams):
        notes.append(f"the oldest episode of {evicted:,} streams may lack its evicted first steps")
    warn(*notes, *losses.messages())
    return dataset


def _check_request(dataset_id: str, options: dict[str, Any]) -> None:
    try:
        parse_dataset_id(dataset_id)
    except (TypeError, ValueError):
        message = f"a Minari dataset's id is like 'cartpole/expert-v0', not {dataset_id!r}"
        raise InvalidArgument(message) from None
    if get_dataset_path(dataset_id).exists():
        raise InvalidArgument(f"the Minari dataset {dataset_id!r} exists already")
    try:
        inspect.signature(minari.create_dataset_from_buffers).bind(dataset_id, [], **options)
    except TypeError as error:
        raise InvalidArgument(f"export_minari {error}") from None


def _choose_spaces(
    table: RemoteTable,
    schema: Schema,
    streams: Streams,
    maker: EpisodeMaker,
    options: dict[str, Any],
    notes: list[str],
) -> dict[str, Any]:
    """The spaces that were given; else the environment's; else ones that hold the values."""
    spaces, env = {name: options.get(name) for name in _SPACES}, options.get("env")
    if env is not None and None in spaces.values():
        made = env if isinstance(env, gymnasium.Env) else gymnasium.make(env)
        spaces = {name: getattr(made, name) if s is None else s for name, s in spaces.items()}
        if made is not env:
            made.close()
    for name, keys in zip(_SPACES, (maker.observations, maker.actions), strict=True):
        if spaces[name] is None:
            spaces[name] = infer_space(table, schema, streams, keys)
            notes.append(
                f"the {name} is a guess from the records; env= or {name}= gives the real one"
            )
        elif paths_of(spaces[name]) != keys.keys():
            held = [own[0] for own in keys.values()]
            raise InvalidArgument(f"the {name}, {spaces[name]}, does not match the keys {held}")
    return spaces


def _create(dataset_id: str, buffers: Iterator[Any], options: dict[str, Any]) -> Any:
    path = get_dataset_path(dataset_id)
    if path.exists():
        raise InvalidArgument(f"the Minari dataset {dataset_id!r} has been made meanwhile")
    try:
        with warnings.catch_warnings():
            # Minari asks for an author, a link and so on, which matter only to those who publish.
            warnings.filterwarnings("ignore", r"`\w+` is set to None|env_spec is None")
            return minari.create_dataset_from_buffers(dataset_id, buffers, **options)
    except BaseException:
        shutil.rmtree(path, ignore_errors=True)
        raise
