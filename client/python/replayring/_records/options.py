"""Table options from keyword arguments. The daemon judges their values."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from replayring._base.arguments import Key, as_bool, as_float, as_int, as_key, as_keys
from replayring._base.errors import InvalidArgument
from replayring._records.defaults import decode_defaults, encode_defaults, plain_value
from replayring._records.dtypes import Shape
from replayring._records.schema import Schema
from replayring.v1 import table_pb2, tensor_pb2

_CONVERTERS: dict[str, Any] = {
    **dict.fromkeys(("stream_capacity", "slice_len", "max_records", "max_bytes"), as_int),
    **dict.fromkeys(
        ("strict_length", "pad_output", "cross_episodes", "fresh", "episodes"), as_bool
    ),
    **dict.fromkeys(("samples_per_insert", "ratio_tolerance"), as_float),
    **dict.fromkeys(("priority_alpha", "priority_beta"), as_float),
    "min_size": as_int,
    "seed": lambda what, value: as_int(what, value, 0, 2**64 - 1),
}
_KEYS = ("end_key", "traj_key", "priority_key")
_MARKS = ("truncated_key", "init_key")
_FALLBACKS = ("trajectory", "window", "priority", "none", "epoch")
_CODECS = ("lz4", "zstd")
_NAMES = (*_CONVERTERS, *_KEYS, *_MARKS, "end_keys", "span", "fallback", "compression", "defaults")


def encode_options(
    options: Mapping[str, Any], schema: Schema | None = None
) -> table_pb2.TableOptions:
    """None turns a mark off, and leaves any other option at its default."""
    fields: dict[str, Any] = {}
    for name, value in options.items():
        if name not in _NAMES:
            nearest = difflib.get_close_matches(name, _NAMES, n=1)
            hint = f"; did you mean {nearest[0]}?" if nearest else ""
            raise InvalidArgument(f"a table has no option {name!r}{hint}")
        if value is None and name not in _MARKS:
            continue
        if name in _CONVERTERS:
            fields[name] = _CONVERTERS[name](name, value)
        elif name == "end_keys":
            fields[name] = [tensor_pb2.Key(path=key) for key in as_keys(name, value)]
        elif name == "span":
            fields["span_left"], fields["span_right"] = _span(value, options.get("slice_len"))
        elif name == "compression":
            fields[name] = list(_compression(value, ()))
        elif name == "defaults":
            fields[name] = list(encode_defaults(value, schema))
        elif name == "fallback":
            if value not in _FALLBACKS:
                raise InvalidArgument(f"fallback must be one of {_FALLBACKS}, not {value!r}")
            fields[name] = f"FALLBACK_{value.upper()}"
        else:
            fields[name] = tensor_pb2.Key(path=() if value is None else as_key(value))
    return table_pb2.TableOptions(**fields)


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
        elif field.name == "end_keys":
            options[field.name] = [tuple(key.path) for key in value]
        elif field.name == "compression":
            options[field.name] = {tuple(e.key.path): _CODECS[e.codec - 1] for e in value}
        elif field.name == "defaults":
            options[field.name] = {k: plain_value(d) for k, d in decode_defaults(message).items()}
        elif field.name.startswith("span_"):
            options["span"] = (message.span_left, message.span_right)
        elif field.name == "fallback":
            options[field.name] = _FALLBACKS[value - 1]
        else:
            options[field.name] = value
    return options
