"""Pictures of the keys that look like images."""

from __future__ import annotations

import base64
import math
import struct
import zlib
from typing import NamedTuple

import numpy as np

from replayring._base.arguments import Key
from replayring._cluster.remote_table import RemoteTable
from replayring._datasets._reading import Streams, read_keys
from replayring._datasets._report.episodes import Episode
from replayring._datasets._report.survey import clip
from replayring._records.dtypes import Array, Shape
from replayring._records.schema import Field, Schema
from replayring.v1.table_pb2 import TableOptions

_FRAMES = 10
_MOST_KEYS = 6
_SMALLEST_SIDE = 16
_LARGEST_SIDE = 256


class Film(NamedTuple):
    key: Key
    # A PNG as a data URL, by position.
    frames: dict[int, str]


def _image_axis(shape: Shape) -> int | None:
    """The axis of the height. The width follows it, and all others are channels or stacks."""
    large = [axis for axis, size in enumerate(shape) if size >= _SMALLEST_SIDE]
    is_image = len(large) == 2 and large[1] == large[0] + 1 and len(shape) <= 4 and all(shape)
    return large[0] if is_image else None


def image_fields(schema: Schema, options: TableOptions) -> list[Field]:
    """The keys to show. Next observations are left out, since they would repeat the others."""
    twins = [tuple(twin.key.path) for twin in options.next_of if twin.of.path]

    def is_next(key: Key) -> bool:
        plain = key[1:] if key[0] == "next" else (*key[:-1], key[-1].removeprefix("next_"))
        return (plain != key and plain in schema) or any(key[: len(t)] == t for t in twins)

    return [
        field
        for field in schema.fields
        if not field.dtype.is_text and field.dtype.numpy.kind != "c" and not is_next(field.key)
        if _image_axis(field.shape) is not None
    ][:_MOST_KEYS]


def read_film(
    table: RemoteTable,
    schema: Schema,
    streams: Streams,
    field: Field,
    episode: Episode,
    max_bytes: int,
) -> Film:
    count = max(1, min(_FRAMES, episode.length, max_bytes // field.nbytes))
    positions = episode.start + np.linspace(0, episode.length - 1, count).round().astype(int)
    shard, stream = next(entry for entry in streams if entry[1].name == episode.stream)
    parts = [(shard, clip(stream, int(position), int(position) + 1)) for position in positions]
    images = {
        reply.start: _picture(reply.columns([field.key])[field.key][0], field, table.info.options)
        for reply in read_keys(table, schema, [field.key], parts)
    }
    pixels = list(_as_bytes(np.stack(list(images.values())))) if images else []
    return Film(field.key, dict(zip(images, map(_data_url, pixels), strict=True)))


def _picture(value: Array, field: Field, options: TableOptions) -> Array:
    """[height, width, 1 or 3], of a stack's newest frame."""
    axis = _image_axis(value.shape) or 0
    for stack in options.frame_stack:
        if field.key[: len(stack.key.path)] == tuple(stack.key.path):
            value = np.split(value, stack.count, stack.axis)[-1]
    value = np.moveaxis(value, (axis, axis + 1), (0, 1))
    while value.ndim > 3:
        value = value[:, :, -1]
    value = value.reshape(*value.shape[:2], -1)
    is_rgba = value.shape[2] == 4 and (value[..., 3] == 255).all() and (value != 255).any()
    channels = slice(3) if is_rgba else slice(-1 if value.shape[2] % 3 else -3, None)
    step = math.ceil(max(value.shape[:2]) / _LARGEST_SIDE)
    picture = value[::step, ::step, channels]
    return np.broadcast_to(picture, (*picture.shape[:2], 3)).copy()


def _as_bytes(images: Array) -> Array:
    """Anything but ordinary pixels is stretched over its range."""
    if images.dtype == np.uint8 and images.max() >= 32:
        return images
    halves = images.astype(np.float64) / 2
    finite = halves[np.isfinite(halves)]
    low, high = (finite.min(), finite.max()) if finite.size else (0, 0)
    stretched = (np.nan_to_num(halves, nan=low).clip(low, high) - low) / (high - low or 1)
    return np.asarray((255 * stretched).round(), np.uint8)


def _data_url(image: Array) -> str:
    """NumPy is all that a report needs, so the PNG is put together here."""

    def chunk(kind: bytes, data: bytes) -> bytes:
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    height, width, _ = image.shape
    # Each row starts with the number of its filter, and 0 is none.
    rows = np.pad(image.reshape(height, -1), ((0, 0), (1, 0)))
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress(rows.tobytes()))
    png = b"\x89PNG\r\n\x1a\n" + header + pixels + chunk(b"IEND", b"")
    return "data:image/png;base64," + base64.b64encode(png).decode()
