"""Adds a Minari dataset to a table, all or none."""

from __future__ import annotations

import contextlib
import itertools
import string
from collections.abc import Iterator, Mapping
from typing import Any

import minari
import numpy as np
from minari.storage import get_dataset_path

from replayring._base.arguments import Key, KeyLike, as_name
from replayring._base.errors import Error, InvalidArgument
from replayring._cluster.remote_table import RemoteTable
from replayring._datasets._index import Piece, Run
from replayring._datasets._loading import Loader
from replayring._datasets._minari.fitting import Fitter
from replayring._datasets._minari.losses import Losses
from replayring._datasets._minari.places import find_places
from replayring._datasets._minari.steps import StepMaker
from replayring._datasets._reporting import warn
from replayring._records.defaults import declared_forms
from replayring._records.dtypes import Array
from replayring._records.inference import infer_schema
from replayring._records.schema import Schema
from replayring._records.table_info import options_by_view
from replayring._records.tree import Tree
from replayring._update.updater import Updater


def import_dataset(
    table: RemoteTable,
    updater: Updater,
    dataset: Any,
    prefix: str,
    progress: bool,
    keys: Mapping[str, KeyLike | None],
    reward_dtype: Any,
) -> int:
    dataset, losses, notes = _open(dataset), Losses(), list[str]()
    known = table.fetch_schema(table.session.deadline())
    places = find_places(keys, known, table.info.options)
    forms = known.forms if known else declared_forms(table.info.options)
    maker = StepMaker(places, forms, None if known else _as_float_dtype(reward_dtype), losses)
    with _blaming(f"dataset {dataset.id!r}"):
        metadata = list(dataset.storage.get_episode_metadata(dataset.episode_indices))
    episodes = [entry for entry in metadata if entry["total_steps"]]
    for _ in range(len(metadata) - len(episodes)):
        losses.of_episode("had no steps, and were left out")
    lengths = [int(entry["total_steps"]) for entry in episodes]
    runs = _plan_streams(table, f"{prefix}{dataset.id}/", lengths)
    if not runs:
        warn(*losses.messages())
        return 0

    def read(entry: Mapping[str, Any]) -> dict[Key, Array]:
        return maker.columns(next(dataset.iterate_episodes([int(entry["id"])])), entry)

    def pieces(fitter: Fitter) -> Iterator[Piece]:
        for number, (entry, run, count) in enumerate(zip(episodes, runs, lengths, strict=True)):
            with _blaming(f"episode {entry['id']} of {dataset.id!r}"):
                tree = _as_tree(fitter.fit(read(entry), count, number))
                schema.columns(tree, (count,))
            yield Piece(run, count, tree)

    with _blaming(f"episode {episodes[0]['id']} of {dataset.id!r}"):
        schema = known or _propose(table, read(episodes[0]))
    notes += _eviction_notes(table)
    fitter = Fitter(dataset, table.info, schema, places, losses)
    total = sum(lengths)
    Loader(table, updater, notes).load(pieces(fitter), total, "", progress)
    warn(*losses.messages(), *notes)
    return total


@contextlib.contextmanager
def _blaming(what: str) -> Iterator[None]:
    """Turns all that a damaged dataset can cause into one error."""
    try:
        yield
    except InvalidArgument as error:
        raise InvalidArgument(f"{what} cannot be imported: {error}", error.reason) from None
    except Error:
        raise
    except (AssertionError, LookupError, OSError, TypeError, ValueError) as error:
        raise InvalidArgument(f"{what} cannot be imported: {error}") from error


def _open(dataset: Any) -> Any:
    if isinstance(dataset, minari.MinariDataset):
        return dataset
    if not isinstance(dataset, str):
        raise InvalidArgument(f"expected a MinariDataset or its id, not {dataset!r}")
    try:
        with _blaming(f"dataset {dataset!r}"):
            return minari.load_dataset(dataset)
    except InvalidArgument as error:
        if not isinstance(error.__cause__, FileNotFoundError):
            raise
        raise InvalidArgument(
            f"there is no local Minari dataset {dataset!r} in {str(get_dataset_path())!r}, which "
            "MINARI_DATASETS_PATH sets; minari.download_dataset fetches one"
        ) from error.__cause__


def _as_float_dtype(dtype: Any) -> np.dtype[Any]:
    with contextlib.suppress(TypeError):
        if np.dtype(dtype).kind == "f":
            chosen: np.dtype[Any] = np.dtype(dtype)
            return chosen
    raise InvalidArgument(f"reward_dtype must be a floating-point dtype, not {dtype!r}")


def _plan_streams(table: RemoteTable, stem: str, lengths: list[int]) -> list[Run]:
    """The run of each episode. A stream takes as many whole episodes as it can keep."""
    held = (s.name for _, s in table.streams() if s.end > s.oldest)
    if taken := next((name for name in held if name.rstrip(string.digits).endswith(stem)), None):
        raise InvalidArgument(
            f"table {table.name!r} holds this dataset already, in the stream {taken!r}; to import "
            "it once more, give another prefix="
        )
    capacity = table.info.options.stream_capacity
    if (longest := max(lengths, default=0)) > capacity:
        raise InvalidArgument(
            f"the dataset has an episode of {longest:,} steps, but the stream_capacity of table "
            f"{table.name!r} is {capacity:,}"
        )
    runs, numbers = list[Run](), itertools.count()
    for length in lengths:
        if runs and runs[-1].count + length <= capacity:
            runs.append(runs[-1])
        else:
            runs.append(Run(as_name("stream name", f"{stem}{next(numbers):06}"), 0, 0))
        runs[-1].count += length
    return runs


def _eviction_notes(table: RemoteTable) -> list[str]:
    """Every adapter's table has a max_records, so this is said only where others write to it."""
    options = table.info.options
    limit = "max_records" if options.max_records else "max_bytes" if options.max_bytes else None
    if limit is None or not table.stats().size:
        return []
    return [
        f"once table {table.name!r} reaches its {limit}, later writes push the imported records "
        "out; to keep them, import them into a table of their own"
    ]


def _as_tree(columns: dict[Key, Array]) -> Tree:
    nodes = sorted({key[:depth] for key in columns for depth in range(len(key))})
    return Tree(columns, dict.fromkeys(nodes))


def _propose(table: RemoteTable, columns: dict[Key, Array]) -> Schema:
    """The episode's keys, and those that the table's options name, which `Fitter` fills."""
    count = len(next(iter(columns.values())))
    for options in options_by_view(table.info).values():
        for key, dtype in ((options.traj_key, np.int64), (options.priority_key, np.float32)):
            if key.path:
                columns.setdefault(tuple(key.path), np.zeros(count, dtype))
    schema = infer_schema(_as_tree(columns), (count,), declared_forms(table.info.options))
    return table.propose_schema(schema, table.session.deadline())
