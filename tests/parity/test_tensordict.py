"""C++'s TensorDict::Empty and Where against Python's tensordict, on generated inputs."""

import struct
import subprocess
import warnings

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from tensordict import NonTensorData, TensorDict, is_tensor_collection

from replayring._records.parameters import encode_publish
from replayring._records.wire import open_reply
from tests.support.processes import BIN

DTYPES = [
    *(torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
    *(
        torch.float16,
        torch.bfloat16,
        torch.float32,
        torch.float64,
        torch.complex64,
        torch.complex128,
    ),
]
SIZES = st.lists(st.sampled_from([2, 3, 1, 2, 0]), max_size=2)
NUMBERS = st.sampled_from(
    [0, 1, -1, 7, 300, 70_000, 2**40, True, 0.5, -2.5, 1e10, float("inf"), 1j]
)
REFUSALS = (RuntimeError, ValueError, KeyError, TypeError, IndexError, OverflowError)
seeded = settings(max_examples=500, derandomize=True, deadline=None, database=None)


class Refused(Exception):
    pass


@pytest.fixture(scope="module")
def cpp():
    def call(operation, **arguments):
        message = encode_publish(operation, {k: v for k, v in arguments.items() if v is not None})
        driver.stdin.write(struct.pack("<q", len(message)) + message)
        driver.stdin.flush()
        reply = driver.stdout.read(struct.unpack("<q", driver.stdout.read(8))[0])
        if reply.startswith(b"-"):
            raise Refused(reply[1:].decode())
        records, plan, _ = open_reply(reply[1:])
        return records, plan

    pipe = subprocess.PIPE
    with subprocess.Popen([BIN / "tensordict_driver"], stdin=pipe, stdout=pipe) as driver:
        yield call


@st.composite
def tensors(draw, shape, dtypes=DTYPES):
    generator = torch.Generator().manual_seed(draw(st.integers(0, 999)))
    dtype = draw(st.sampled_from(dtypes))
    values = torch.randint(0, 2 if dtype == torch.bool else 400, shape, generator=generator)
    return (values / 3 if dtype.is_floating_point else values).to(dtype)


@st.composite
def tensordicts(draw, batch, depth=2, non_tensors=False):
    entries = {
        name: draw(tensors(batch + draw(SIZES))) for name in draw(st.sets(st.sampled_from("abc")))
    }
    if non_tensors and draw(st.booleans()):
        entries["note"] = NonTensorData({"x": [1]}, batch_size=batch)
    if depth and draw(st.booleans()):
        entries["node"] = draw(tensordicts(batch + draw(SIZES)[:1], depth - 1, non_tensors))
    return TensorDict(entries, batch)


def describe_ours(records, plan, key=()):
    node = plan.nodes[key]
    summary = {
        key: (
            list(node.batch_size),
            [n or None for n in node.names] or [None] * len(node.batch_size),
            node.device or "None",
        )
    }
    for name, value in records.items():
        if (*key, name) in plan.nodes:
            summary |= describe_ours(value, plan, (*key, name))
        elif isinstance(value, dict):
            summary[(*key, name)] = value
        else:
            summary[(*key, name)] = (value.dtype.name, list(value.shape), value.tobytes())
    return summary


def describe_theirs(tensordict, key=()):
    summary = {key: (list(tensordict.batch_size), list(tensordict.names), str(tensordict.device))}
    for name, value in tensordict.items():
        if isinstance(value, NonTensorData):
            summary[(*key, name)] = value.data
        elif is_tensor_collection(value):
            summary |= describe_theirs(value, (*key, name))
        elif value.shape[: tensordict.ndim] != tensordict.batch_size:
            raise RuntimeError(
                "the package has returned a TensorDict that it would refuse to build"
            )
        else:
            raw = value.flatten().clone(memory_format=torch.contiguous_format)
            data = raw.view(torch.uint8).numpy().tobytes() if raw.numel() else b""
            summary[(*key, name)] = (
                str(value.dtype).removeprefix("torch."),
                list(value.shape),
                data,
            )
    return summary


def assert_agree(theirs, ours):
    """A FutureWarning announces a change, which the tests at the end cover."""
    with warnings.catch_warnings():
        warnings.simplefilter("error", FutureWarning)
        try:
            expected = describe_theirs(theirs())
        except FutureWarning:
            return
        except REFUSALS:
            with pytest.raises(Refused):
                ours()
            return
    # There is no such dtype here, and complex64 stands in for it.
    if "complex32" not in str(expected):
        assert describe_ours(*ours()) == expected


def flag(value):
    return True if value else None


@seeded
@given(st.data())
def test_empty(cpp, data):
    batch = data.draw(SIZES)
    source = data.draw(tensordicts(batch, non_tensors=True))
    if batch and data.draw(st.booleans()):
        source.names = ["t", "u"][: len(batch)]
    if data.draw(st.booleans()):
        source = source.to("cpu")
    recurse = data.draw(st.booleans())
    size = data.draw(st.sampled_from([None, batch[:1], [*batch, 2], [], [5]]))
    names = data.draw(
        st.none() | st.lists(st.sampled_from(["x", "y", None]), min_size=1, max_size=2)
    )
    device = data.draw(st.sampled_from([{}, {"device": None}, {"device": "meta"}]))
    assert_agree(
        # The package drops the names for an explicit None, which its manual says keeps them.
        lambda: source.lock_().empty(
            recurse, batch_size=size, **device, **({"names": names} if names else {})
        ),
        lambda: cpp(
            "empty",
            source=source,
            recurse=flag(recurse),
            batch_size=None if size is None else torch.tensor(size, dtype=torch.long),
            names=None if names is None else np.array([name or "" for name in names], object),
            device=np.array(device["device"] or "", object) if device else None,
        ),
    )


def as_scalar(number):
    dtypes = {bool: torch.bool, int: torch.int64, float: torch.float64, complex: torch.complex128}
    return None if number is None else torch.tensor(number, dtype=dtypes[type(number)])


@st.composite
def conditions(draw, batch):
    shape = draw(st.sampled_from([batch, batch, batch, batch[:1], [5]]))
    return draw(tensors(shape, [torch.bool]))


@seeded
@given(st.data())
def test_where_with_a_number_or_a_tensor(cpp, data):
    batch = data.draw(SIZES)
    source, condition = data.draw(tensordicts(batch)), data.draw(conditions(batch))
    other = data.draw(NUMBERS | st.sampled_from([[], [1], [2], [3, 1], batch]).flatmap(tensors))
    ours = {"other": other} if torch.is_tensor(other) else {"number": as_scalar(other)}
    out = data.draw(st.sampled_from([None, TensorDict({"kept": torch.ones(batch)}, batch)]))
    if source.is_empty():
        out = None
    assert_agree(
        lambda: source.where(condition, other, out=None if out is None else out.clone()),
        lambda: cpp("where", source=source, condition=condition, out=out, **ours),
    )


@seeded
@given(st.data())
def test_where_with_a_tensordict(cpp, data):
    batch = data.draw(SIZES)
    source, condition = data.draw(tensordicts(batch)), data.draw(conditions(batch))
    other = source.apply(lambda leaf: data.draw(tensors(leaf.shape)), filter_empty=False)
    if data.draw(st.booleans()):
        other = other.exclude(data.draw(st.sampled_from(["a", "node"])))
    if data.draw(st.booleans()):
        other[data.draw(st.sampled_from(["z", ("more", "z")]))] = data.draw(tensors([*batch, 2]))
    pad = data.draw(st.sampled_from([None, 0, -1, True, 300, 0.5]))
    out = data.draw(st.sampled_from([None, batch, batch[:1]]))

    def make_out():
        return None if out is None else TensorDict({"kept": torch.ones(batch)}, out)

    assert_agree(
        lambda: source.where(condition, other, pad=pad, out=make_out()),
        lambda: cpp(
            "where",
            source=source,
            condition=condition,
            other=other,
            pad=as_scalar(pad),
            out=make_out(),
        ),
    )


@pytest.mark.parametrize("recurse", [None, True])
@pytest.mark.parametrize(("names", "message"), [(["x"], "1 names"), (["x", "x"], "used twice")])
def test_empty_refuses_bad_names_as_announced_for_0_17(cpp, recurse, names, message):
    with pytest.raises(Refused, match=message):
        cpp("empty", source=TensorDict({}, [2, 3]), recurse=recurse, names=np.array(names, object))


@pytest.mark.parametrize(
    "other", [{"number": as_scalar(0)}, {"other": TensorDict(a=torch.ones(2))}]
)
def test_out_takes_the_batch_size_of_the_result_as_announced_for_0_17(cpp, other):
    arguments = {
        "source": TensorDict({"a": torch.ones(2)}, [2]),
        "condition": torch.tensor([True, False]),
    }
    _, plan = cpp("where", **arguments, **other, out=TensorDict(), update_batch_size=True)
    assert plan.nodes[()].batch_size == (2,)
