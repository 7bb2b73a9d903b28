"""Leaves that come compressed. Without cramjam the client does not ask for that."""

from __future__ import annotations

import functools
import importlib.util
import math

import numpy as np

from replayring._base.limits import MAX_BATCH_BYTES
from replayring._records.dtypes import BY_WIRE, Array, Shape
from replayring.v1 import tensor_pb2


@functools.cache
def accepted_codecs() -> list[tensor_pb2.Codec]:
    return (
        [tensor_pb2.CODEC_LZ4, tensor_pb2.CODEC_ZSTD] if importlib.util.find_spec("cramjam") else []
    )


def decompress(form: tensor_pb2.Layout.Compressed, leading: Shape, data: Array) -> Array:
    """`data` is laid out as a tensor of bytes, with one element for each record."""
    import cramjam

    dtype, count = BY_WIRE[form.dtype], math.prod(leading)
    record_bytes = math.prod(form.shape) * dtype.numpy.itemsize
    if dtype.is_text or not 0 <= count * record_bytes <= MAX_BATCH_BYTES:
        raise ValueError("a compressed leaf has an impossible type")
    plain = np.empty(count * record_bytes, np.uint8)
    packed, out, written = data[4 * count :].data, plain.data, 0
    try:
        if form.codec == tensor_pb2.CODEC_ZSTD:
            written = cramjam.zstd.decompress_into(packed, out)
        else:
            start, expand = 0, cramjam.lz4.decompress_block_into
            for size in data[: 4 * count].view("<u4").tolist():
                written += expand(
                    packed[start : start + size],
                    out[written : written + record_bytes],
                    record_bytes,
                )
                start += size
    except (cramjam.DecompressionError, OSError) as error:
        raise ValueError(f"a compressed record is damaged: {error}") from None
    if written != len(plain):
        raise ValueError("a compressed record is too short")
    return plain.view(dtype.numpy).reshape(*leading, *form.shape)
