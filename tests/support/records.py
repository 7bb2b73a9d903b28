"""Records whose `value` is their position."""

import numpy as np


def steps(count, first=0, done_at=()):
    values = np.arange(first, first + count)
    return {"value": values, "next": {"done": np.isin(values, done_at)[:, None]}}


def episodes(*lengths):
    return steps(sum(lengths), done_at=np.cumsum(lengths) - 1)


def step(value, done=False):
    return {"value": value, "next": {"done": np.array([done])}}


def write(table, records, stream="env", **options):
    with table.writer(stream, **options) as writer:
        writer.extend(records)
    return table


def stored(table, stream="env"):
    return table.read(stream)["value"].tolist()


def slices_of(batch):
    values = batch.data["value"]
    parts = values if values.ndim == 2 else np.split(values, np.cumsum(batch.lengths)[:-1])
    return [tuple(part.tolist()) for part in parts]


def leaves(tree, prefix=()):
    flat = {}
    for name, value in tree.items():
        flat |= (
            leaves(value, (*prefix, name)) if isinstance(value, dict) else {(*prefix, name): value}
        )
    return flat


def assert_same_bits(actual, expected):
    actual, expected = leaves(actual), leaves(expected)
    assert actual.keys() == expected.keys()
    for key, value in expected.items():
        assert (actual[key].dtype, actual[key].shape) == (value.dtype, value.shape), key
        if value.dtype == object:
            assert actual[key].tolist() == value.tolist(), key
        else:
            assert actual[key].tobytes() == value.tobytes(), key
