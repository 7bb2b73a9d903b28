"""Where each part of a Minari step lies in a table's records."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypeAlias

from replayring._base.arguments import Key, KeyLike, as_key
from replayring._base.errors import InvalidArgument
from replayring._datasets._boundaries import FLAGS, REWARD_KEYS, flag_node
from replayring._records.schema import Schema
from replayring.v1.table_pb2 import TableOptions

# A leaf or a node for each part. A part that is absent is left out.
Places: TypeAlias = dict[str, Key]
_NEEDED = ("observation", "action", "reward")
_PARTS = (*_NEEDED, "next_observation", *FLAGS, "info", "next_info", "reset")


def under(schema: Schema, node: Key | None) -> list[Key]:
    """The leaves at or below `node`."""
    return [] if node is None else [f.key for f in schema.fields if f.key[: len(node)] == node]


def find_places(
    given: Mapping[str, KeyLike | None], schema: Schema | None, options: TableOptions
) -> Places:
    """What `given` says; else the usual name that the schema has; else TorchRL's."""
    _check_parts(given)
    places: Places = {}

    def place(part: str, *usual: Key) -> None:
        if part not in given:
            held = [key for key in usual if schema is not None and under(schema, key)]
            if usual:
                places[part] = (held or usual)[0]
        elif (key := given[part]) is not None:
            places[part] = () if key == () else as_key(key)

    # TorchRL keeps the entries of a Dict observation at the root.
    place("observation", ("observation",), ("obs",), ("observations",), ())
    name = places["observation"]
    twins = [tuple(t.key.path) for t in options.next_of if name and tuple(t.of.path) == name]
    flat = [(*name[:-1], f"next_{name[-1]}")] if name else []
    place("next_observation", *twins, ("next", *name), *flat)
    place("action", ("action",), ("actions",))
    place("reward", *REWARD_KEYS)
    node = ("next",) if schema is None else flag_node(schema)
    own_end = [tuple(options.end_key.path)] if options.end_key.path else []
    for flag in ("terminated", "truncated"):
        place(flag, (*node, flag))
    place("done", *(key for key in own_end if key not in places.values()), (*node, "done"))
    place("info", ("info",))
    place("next_info", *([("next", *places["info"])] if "info" in places else []))
    has_info = schema is not None and under(schema, places.get("info")) and "next_info" not in given
    if schema is not None and has_info and not under(schema, places["next_info"]):
        # A record's only info is the one that its step returned.
        places["next_info"] = places.pop("info")
    place("reset")
    if len(set(places.values())) < len(places):
        raise InvalidArgument(f"keys= puts two parts in one place: {places}")
    if schema is not None:
        _check_held(places, given, schema)
    return places


def _check_parts(given: Mapping[str, KeyLike | None]) -> None:
    if not isinstance(given, Mapping):
        raise InvalidArgument(f"keys must be a dict from parts of a step to keys, not {given!r}")
    for part, key in given.items():
        if part not in _PARTS:
            raise InvalidArgument(f"keys= has {part!r}, but the parts of a step are {_PARTS}")
        if key is None and part in _NEEDED:
            raise InvalidArgument(f"keys= cannot leave out the {part}")


def _check_held(places: Places, given: Mapping[str, KeyLike | None], schema: Schema) -> None:
    for part, key in places.items():
        if (part in _NEEDED or part in given) and not under(schema, key):
            raise no_such_part(part, schema)


def no_such_part(part: str, schema: Schema) -> InvalidArgument:
    known = [field.key if field.key[1:] else field.key[0] for field in schema.fields[:40]]
    return InvalidArgument(
        f"the {part} was not found among the table's keys, {known}; name it with "
        f"keys={{{part!r}: ...}}",
        "SCHEMA_MISMATCH",
    )
