"""Records in which each key follows from the writer and the value, so that any mix-up shows."""

import numpy as np

from replayring import Ragged
from tests.support.records import leaves

STORAGE = {
    "compression": {"packed": "lz4", "tokens": "zstd"},
    "next_of": True,
    "frame_stack": {"obs": 4},
    "ragged": ["tokens"],
    "json": ["info"],
    "defaults": {"score": -1},
}
# The lengths of the episodes, which repeat.
LENGTHS = np.array([1, 12, 37])
_STOPS = np.cumsum(LENGTHS)
_NEXT = [("next", name) for name in ("obs", "reward", "done")]


def episode_of(values):
    """The first value of each one's episode, and the first after it."""
    cycles, offsets = np.divmod(values, _STOPS[-1])
    kinds = np.searchsorted(_STOPS, offsets, "right")
    stops = cycles * _STOPS[-1] + _STOPS[kinds]
    return stops - LENGTHS[kinds], stops


def rewards(values):
    return (values % 5).astype(np.float32)


def _frames(writers, values, size):
    return ((writers * 31 + values)[..., None] + np.arange(size)).astype(np.uint8)


def _stacks(writers, values, ahead):
    """An episode's first frame pads its first stacks, and its last next frame is in no other."""
    starts = episode_of(values)[0][:, None]
    shown = np.maximum(values[:, None] + np.arange(-3, 1) + ahead, starts)
    return _frames(writers[:, None], shown + starts, 128)


def marked(values, stamp=0):
    """A patch. It has each record's value in it, so one that reached another record shows."""
    marks = values + (stamp << 32)
    return {"mark": marks, "wide_mark": np.repeat(marks[..., None], 128, -1)}


def _records(writers, values):
    offsets = np.concatenate([[0], np.cumsum(values % 7)])
    tokens = np.repeat(writers + values - offsets[:-1], values % 7) + np.arange(offsets[-1])
    return {
        "writer": writers,
        "value": values,
        "obs": _stacks(writers, values, 0),
        "packed": _frames(writers, values, 1024),
        "tokens": Ragged(tokens, offsets),
        "text": np.array([str(value) for value in values.tolist()], object),
        "info": np.array([{f"key-{value % 3}": value} for value in values.tolist()], object),
        "next": {
            "obs": _stacks(writers, values, 1),
            "reward": rewards(values),
            "done": values + 1 == episode_of(values)[1],
        },
    }


def records(writer, first, count):
    values = np.arange(first, first + count)
    return _records(np.full(count, writer), values) | marked(values)


def _assert_same(key, actual, expected):
    if isinstance(expected, Ragged):
        _assert_same(key, actual.offsets, expected.offsets)
        _assert_same(key, actual.values, expected.values)
    else:
        assert actual.dtype == expected.dtype, key
        assert np.array_equal(actual.reshape(expected.shape), expected), key


def check_records(data, but=()):
    """Of a batch of any shape, or a read. Returns the number of records."""
    values, actual = data["value"].ravel(), leaves(data)
    for key, expected in leaves(_records(data["writer"].ravel(), values)).items():
        if key not in but:
            _assert_same(key, actual[key], expected)
    assert (data["mark"].ravel() % (1 << 32) == values).all()
    assert (data["wide_mark"] == data["mark"][..., None]).all()
    assert ((data["score"] == -1) | (data["score"] == data["value"])).all()
    for name in filter(lambda name: name.startswith("added-"), data):
        assert (data[name] == int(name.removeprefix("added-"))).all(), name
    return values.size


def firsts_of(batch):
    """The writer and the value of each slice's first record."""
    rows = np.cumsum(batch.lengths) - batch.lengths
    return [batch.data[key].ravel()[rows] for key in ("writer", "value")]


def check_slices(batch):
    """Each is consecutive records of one episode."""
    (writers, values), lengths = firsts_of(batch), batch.lengths
    steps = np.concatenate([np.arange(length) for length in lengths])
    assert (batch.data["writer"].ravel() == writers.repeat(lengths)).all()
    assert (batch.data["value"].ravel() == values.repeat(lengths) + steps).all()
    assert (values + lengths <= episode_of(values)[1]).all()
    done = batch.data["value"].ravel() + 1 == episode_of(values)[1].repeat(lengths)
    if "truncated" in batch.data["next"]:
        # The marks of a view of windows.
        done[np.cumsum(lengths) - 1] = True
    _assert_same("done", batch.data["next"]["done"], done)
    return check_records(batch.data, but=[("next", "done")])


def check_episodes(batch):
    values = firsts_of(batch)[1]
    assert np.array_equal(episode_of(values), (values, values + batch.lengths))
    return check_slices(batch)


def check_returns(data, n_step):
    """With a gamma of 0.5, whose sums are exact. Returns how many a gap or the end cut short."""
    values, steps = data["value"], data["steps_to_next_obs"]
    most = np.minimum(n_step, episode_of(values)[1] - values)
    assert ((steps >= 1) & (steps <= most)).all()
    ahead = np.arange(n_step)
    terms = rewards(values[:, None] + ahead) * 0.5**ahead * (ahead < steps[:, None])
    last = _records(data["writer"], values + steps - 1)["next"]
    for name, expected in (last | {"reward": terms.sum(1).astype(np.float32)}).items():
        _assert_same(name, data["next"][name], expected)
    assert (data["gamma"] == 0.5**steps).all()
    check_records(data, but=_NEXT)
    return int((steps < most).sum())
