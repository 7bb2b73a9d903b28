"""A table's records as plain values for a pickle, with each frame once."""

from __future__ import annotations

import contextlib
import warnings
from typing import Any

import numpy as np

from replayring._base.errors import InvalidArgument
from replayring._datasets._reading import TableReader
from replayring._records.dtypes import Array
from replayring._records.n_step import LAST_REWARDS, last_rewards
from replayring._records.wire import open_reply
from replayring._write.writer import Writer
from replayring.sb3._layout import Layout
from replayring.sb3._link import Link
from replayring.v1 import service_pb2

Saved = dict[str, Any]
# Streams are loaded in about this many turns, so that they age out together.
_TURNS = 16


def save(link: Link) -> Saved:
    table, pieces = link.flushed(), []
    schema = table._remote.fetch_schema(table._session.deadline())
    assert schema is not None
    inserted = table.stats().inserted + link.earlier_records
    request = service_pb2.ReadRequest(table=table.name, accepts_ragged=True)
    for reply in TableReader(table._remote, schema, request):
        where = {"stream": reply.stream, "count": reply.count, "gap": reply.follows_gap}
        pieces.append(where | _pack(link.layout, open_reply(reply.message)[0]))
    spaces = _describe(link.layout)
    return {"spaces": spaces, "own": link.streams, "inserted": inserted, "pieces": pieces}


def load(link: Link, saved: Saved) -> None:
    """Replaces the table's records."""
    if saved["spaces"] != _describe(link.layout):
        raise InvalidArgument(
            f"the saved buffer has {saved['spaces']}, but the model has {_describe(link.layout)}"
        )
    link.clear()
    names = dict(zip(saved["own"], link.streams, strict=False))
    writers: dict[str, Writer] = {}
    history: dict[str, Array] = {}
    with contextlib.ExitStack() as stack:
        for piece, rows in _turns(saved["pieces"]):
            name = names.setdefault(piece["stream"], f"{link.prefix}/loaded-{len(names)}")
            if piece["gap"] and rows.start == 0:
                if name in writers:
                    writers[name].close()
                writers[name] = stack.enter_context(link.table.writer(name))
                history[name] = np.zeros(link.n_steps, np.float32)
            records = _unpack(link.layout, piece, rows)
            if link.n_steps > 1:
                windows = last_rewards(history[name], records["next"]["reward"])
                records["next"][LAST_REWARDS], history[name] = windows, windows[-1]
            writers[name].extend(records)
            writers[name].flush()
    stats, total = link.stats(), sum(piece["count"] for piece in saved["pieces"])
    link.earlier_records = saved["inserted"] - stats.inserted
    if stats.size < total:
        warnings.warn(
            f"the buffer holds only the newest {stats.size:,} of the {total:,} saved transitions, "
            "since it keeps buffer_size // n_envs of each environment",
            stacklevel=2,
        )


def _describe(layout: Layout) -> str:
    parts = layout.join(dict(sorted(layout.observation.items())))
    return f"observations {parts} and actions {layout.action}"


def _turns(pieces: list[Saved]) -> list[tuple[Saved, slice]]:
    """Rows of the pieces, in the order in which to write them."""
    left: dict[str, int] = {}
    for piece in pieces:
        left[piece["stream"]] = left.get(piece["stream"], 0) + piece["count"]
    step, turns = max(max(left.values(), default=0) // _TURNS, _TURNS), []
    for piece in pieces:
        for start in range(0, piece["count"], step):
            turns.append((start - left[piece["stream"]], piece, slice(start, start + step)))
        left[piece["stream"]] -= piece["count"]
    return [turn[1:] for turn in sorted(turns, key=lambda turn: turn[0])]


def _pack(layout: Layout, records: dict[str, Any]) -> Saved:
    outcome = records["next"]
    now, following = layout.split(records["observation"]), layout.split(outcome["observation"])
    return {
        "frames": {
            name: _distinct_frames(now[name], following[name], *layout.stacks.get(name, (1, 0)))
            for name in now
        },
        "action": records["action"].copy(),
        "next": {name: outcome[name].copy() for name in ("reward", "done", "terminated")},
    }


def _unpack(layout: Layout, piece: Saved, rows: slice) -> dict[str, Any]:
    def observations(twin: int) -> Any:
        return layout.join(
            {
                name: np.concatenate(frames[numbers[twin, :, rows]], axis).reshape(
                    -1, *layout.observation[name].shape
                )
                for name, (frames, numbers, axis) in piece["frames"].items()
            }
        )

    outcome = {name: values[rows] for name, values in piece["next"].items()}
    return {
        "observation": observations(0),
        "action": piece["action"][rows],
        "next": outcome | {"observation": observations(1)},
    }


def _distinct_frames(now: Array, following: Array, count: int, axis: int) -> tuple[Any, ...]:
    """The frames, their numbers as [twin, place in the stack, record], and the stacks' axis."""
    axis = axis + 1 if axis >= 0 else axis
    columns = [
        column
        for twin in (now, following)
        for column in np.split(twin[:, None] if twin.ndim == 1 else twin, count, axis)
    ]
    seen: dict[bytes, int] = {}
    numbers = [seen.setdefault(frame.tobytes(), len(seen)) for c in columns for frame in c]
    frames = np.frombuffer(b"".join(seen), now.dtype).reshape(len(seen), *columns[0].shape[1:])
    return frames, np.array(numbers, np.int32).reshape(2, count, -1), axis
