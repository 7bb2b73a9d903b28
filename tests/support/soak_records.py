"""Records in which each key follows from a few others, so that any mix-up shows."""

import numpy as np


def _frames(writer, values):
    return ((writer * 31 + values)[..., None] + np.arange(1024)).astype(np.uint8)


def marked(marks):
    return {"mark": marks, "wide_mark": np.repeat(marks[..., None], 128, -1)}


def records(writer, first, count):
    values = np.arange(first, first + count)
    return marked(values) | {
        "writer": np.full(count, writer),
        "value": values,
        "frame": _frames(writer, values),
        "packed": _frames(writer, values),
        "text": np.array([str(value) for value in values], object),
        "next": {"done": values % 50 == 49},
    }


def check_slices(data):
    """Returns the number of records."""
    writers, values = data["writer"], data["value"]
    assert (np.diff(writers) == 0).all()
    assert (np.diff(values % 50) == 1).all()
    assert (np.diff(values) == 1).all()
    assert (data["frame"] == _frames(writers, values)).all()
    assert (data["packed"] == data["frame"]).all()
    assert (data["text"].astype(int) == values).all()
    assert (data["wide_mark"] == data["mark"][..., None]).all()
    return values.size
