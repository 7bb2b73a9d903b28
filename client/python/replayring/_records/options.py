"""Table options from keyword arguments. The daemon judges their values."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from replayring._base.arguments import (
    Key,
    as_bool,
    as_float,
    as_int,
    as_key,
    as_keys,
    as_name,
    key_name,
)
from replayring._base.errors import InvalidArgument
from replayring._records.defaults import (
    declared_forms,
    decode_defaults,
    encode_defaults,
    plain_value,
)
from replayring._records.dtypes import Shape
from replayring._records.schema import Schema
from replayring._records.tree import Forms
from replayring.v1 import table_pb2, tensor_pb2

_WHEN_FULL = ("evict", "block")
_CONVERTERS: dict[str, Any] = {
    **dict.fromkeys(("stream_capacity", "slice_len", "max_records", "max_bytes"), as_int),
    **dict.fromkeys(
        ("strict_length", "pad_output", "cross_episodes", "fresh", "episodes"), as_bool
    ),
    **dict.fromkeys(("samples_per_insert", "ratio_tolerance"), as_float),
    **dict.fromkeys(("priority_alpha", "priority_beta"), as_float),
    **dict.fromkeys(("min_size", "max_deliveries"), as_int),
    "lease": as_float,
    "after": lambda _, value: as_name("view name", value),
    "when_full": lambda what, value: _WHEN_FULL.index(_as_choice(what, value, _WHEN_FULL)),
    "seed": lambda what, value: as_int(what, value, 0, 2**64 - 1),
}
_KEYS = ("end_key", "traj_key", "priority_key", "version_key")
_MARKS = ("truncated_key", "init_key")
_FALLBACKS = ("trajectory", "window", "priority", "none", "epoch")
_CODECS = ("lz4", "zstd")
_BY_KEY = ("compression", "defaults", "next_of", "frame_stack")
_FORMS = ("ragged", "json")
_NAMES = (*_FORMS, *_CONVERTERS, *_KEYS, *_MARKS, *_BY_KEY, "end_keys", "span", "fallback")
_ARGUMENTS_OF_SAMPLE = ("n_step", "gamma", "reward_key", "at_least", "min_version")
# What `next_of=True` stands for. Without a twin, the leaves are paired with those at the root.
ALL_NEXT = {("next",): None}


def forms_of(options: Mapping[str, Any]) -> Forms:
    keys = {name: _listed_keys(name, options.get(name)) for name in _FORMS}
    return declared_forms(table_pb2.TableOptions(ragged=keys["ragged"], json=keys["json"]))


def _listed_keys(name: str, keys: Any) -> list[tensor_pb2.Key]:
    if keys is None or (isinstance(keys, list | tuple) and not keys):
        return []
    return [tensor_pb2.Key(path=key) for key in as_keys(name, keys)]


def encode_options(
    options: Mapping[str, Any], schema: Schema | None = None
) -> table_pb2.TableOptions:
    """None turns a mark off, and leaves any other option at its default."""
    fields: dict[str, Any] = {}
    for name, value in options.items():
        if name not in _NAMES:
            raise InvalidArgument(f"a table has no option {name!r}{_advice_for(name)}")
        if value is None and name not in _MARKS:
            continue
        if name in _CONVERTERS:
            fields[name] = _CONVERTERS[name](name, value)
        elif name == "end_keys":
            fields[name] = [tensor_pb2.Key(path=key) for key in as_keys(name, value)]
        elif name in _FORMS:
            fields[name] = _listed_keys(name, value)
        elif name == "span":
            fields["span_left"], fields["span_right"] = _span(value, options.get("slice_len"))
        elif name == "compression":
            fields[name] = list(_compression(value, ()))
        elif name == "next_of":
            fields[name] = list(_next_of(value))
        elif name == "frame_stack":
            fields[name] = list(_frame_stack(value))
        elif name == "defaults":
            fields[name] = list(encode_defaults(value, schema, forms_of(options)))
        elif name == "fallback":
            fields[name] = f"FALLBACK_{_as_choice(name, value, _FALLBACKS).upper()}"
        else:
            fields[name] = tensor_pb2.Key(path=() if value is None else as_key(value))
    return table_pb2.TableOptions(**fields)


def _advice_for(unknown: str) -> str:
    if unknown in _ARGUMENTS_OF_SAMPLE:
        return "; it is an argument of sample and batches"
    nearest = [name for name in _NAMES if name.endswith(f"_{unknown}")]
    nearest = nearest or difflib.get_close_matches(unknown, _NAMES, n=1)
    return f"; did you mean {' or '.join(nearest)}?" if nearest else ""


def _as_choice(what: str, value: Any, choices: tuple[str, ...]) -> str:
    if value not in choices:
        raise InvalidArgument(f"{what} must be one of {choices}, not {value!r}")
    return str(value)


def changed_fields(names: Iterable[str]) -> list[str]:
    """The fields of TableOptions that these options set."""
    sides = ("span_left", "span_right")
    return [field for name in names for field in (sides if name == "span" else (name,))]


def _compression(codecs: Any, parent: Key) -> Iterator[dict[str, Any]]:
    if parent and isinstance(codecs, str) and codecs in _CODECS:
        yield {"key": {"path": parent}, "codec": f"CODEC_{codecs.upper()}"}
    elif isinstance(codecs, Mapping):
        for key, codec in codecs.items():
            yield from _compression(codec, as_key((*parent, key)))
    else:
        raise InvalidArgument(f'compression must map keys to "lz4" or "zstd", but has {codecs!r}')


def _entries(option: str, values: Any, parent: Key = ()) -> Iterator[tuple[Key, Any]]:
    """The keys and values of dicts that may be nested."""
    if isinstance(values, Mapping):
        for key, value in values.items():
            yield from _entries(option, value, as_key((*parent, key)))
    elif parent:
        yield parent, values
    else:
        raise InvalidArgument(f"{option} must be a dict by key, not {values!r}", "BAD_OPTIONS")


def _next_of(twins: Any) -> Iterator[dict[str, Any]]:
    if isinstance(twins, bool | np.bool_):
        twins = ALL_NEXT if twins else {}
    for key, of in _entries("next_of", twins):
        if not isinstance(of, str | tuple | list | None):
            message = f"next_of must map {key_name(key)} to a key, not to {of!r}"
            raise InvalidArgument(message, "BAD_OPTIONS")
        yield {"key": {"path": key}, "of": None if of is None else {"path": as_key(of)}}


def _frame_stack(stacks: Any) -> Iterator[dict[str, Any]]:
    for key, stack in _entries("frame_stack", stacks):
        what = f"frame_stack of {key_name(key)}"
        pair = stack if isinstance(stack, tuple | list) else (stack, 0)
        if len(pair) != 2:
            message = f"{what} must be a count or (count, axis), not {stack!r}"
            raise InvalidArgument(message, "BAD_OPTIONS")
        count, axis = as_int(f"{what}: the count", pair[0]), as_int(f"{what}: the axis", pair[1])
        yield {"key": {"path": key}, "count": count, "axis": axis}


def _span(span: Any, slice_len: object) -> list[int]:
    sides = span if isinstance(span, tuple | list) else (span, span)
    if len(sides) != 2:
        raise InvalidArgument(f"span must be a bool, an integer or a pair of them, not {span!r}")
    # Without a slice_len any span is refused, and the daemon says why.
    widest = 1 if slice_len is None else as_int("slice_len", slice_len) - 1
    return [
        widest * bool(side) if isinstance(side, bool | np.bool_) else as_int("span", side)
        for side in sides
    ]


def largest_batch_size(options: table_pb2.TableOptions, slices: int) -> Shape:
    """The leading dimensions of a sample whose slices are all whole.

    A batch is flat in a table of transitions, and where slices can be short and are not padded.
    """
    can_be_short = not options.strict_length or options.span_left or options.span_right
    is_flat = not options.slice_len or (can_be_short and not options.pad_output)
    return (slices * (options.slice_len or 1),) if is_flat else (slices, options.slice_len)


def decode_options(message: table_pb2.TableOptions) -> dict[str, Any]:
    """Arguments with which `create_table` would make the same table."""
    options: dict[str, Any] = {}
    for field, value in message.ListFields():
        if field.name in (*_KEYS, *_MARKS):
            options[field.name] = tuple(value.path) or None
        elif field.name in ("end_keys", *_FORMS):
            options[field.name] = [tuple(key.path) for key in value]
        elif field.name == "compression":
            options[field.name] = {tuple(e.key.path): _CODECS[e.codec - 1] for e in value}
        elif field.name == "next_of":
            twins = {tuple(e.key.path): tuple(e.of.path) or None for e in value}
            options[field.name] = True if twins == ALL_NEXT else twins
        elif field.name == "frame_stack":
            options[field.name] = {
                tuple(e.key.path): (e.count, e.axis) if e.axis else e.count for e in value
            }
        elif field.name == "defaults":
            options[field.name] = {k: plain_value(d) for k, d in decode_defaults(message).items()}
        elif field.name.startswith("span_"):
            options["span"] = (message.span_left, message.span_right)
        elif field.name == "fallback":
            options[field.name] = _FALLBACKS[value - 1]
        elif field.name == "when_full":
            options[field.name] = _WHEN_FULL[value]
        else:
            options[field.name] = value
    return options
