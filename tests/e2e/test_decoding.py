"""Whatever a reply holds, the Python client decodes it or raises its own error."""

import collections
import contextlib
import functools
import itertools
import os
import time
import tracemalloc

import numpy as np
import pytest
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st

import replayring
from replayring._records.batch import Batch
from replayring._records.wire import open_with_data
from replayring.v1 import service_pb2 as pb
from tests.support.processes import IS_LONG
from tests.support.records import episodes, write

SECONDS = float(os.environ.get("CHECK_SECONDS") or 600) if IS_LONG else 0
NUMBERS = st.integers(-1, 20) | st.sampled_from([2**24 + 1, 2**31 - 1, 2**40, 2**63 - 1])


@pytest.fixture
def replies(client, make_table):
    records = episodes(3, 1) | {"text": ["a", "", "é", "bc"], "wide": np.ones((4, 9))}
    found = []
    for codec, options in (("lz4", {}), ("zstd", {"slice_len": 2, "strict_length": False})):
        table = write(make_table(compression={"wide": codec}, seed=1, **options), records)
        for codecs, packed in itertools.product(([], ["CODEC_LZ4", "CODEC_ZSTD"]), (False, True)):
            request = pb.SampleRequest(
                table=table.name, slices=3, accepted_codecs=codecs, packed_slices=packed
            )
            deadline = client._session.deadline()
            found.append(client._shards.call(0, "Sample", request.SerializeToString(), deadline))
    return found


def setters(message):
    """One for each number in the message."""
    for field, value in message.ListFields():
        if field.message_type is not None:
            for child in value if field.is_repeated else [value]:
                yield from setters(child)
        elif field.is_repeated and isinstance(value[0], int):
            yield from (functools.partial(value.__setitem__, i) for i in range(len(value)))
        elif isinstance(value, int):
            yield functools.partial(setattr, message, field.name)


def damage(data, reply):
    message = pb.SampleResponse.FromString(reply)
    choices = list(setters(message))
    for index, number in data.draw(st.lists(st.tuples(st.integers(0, 255), NUMBERS), max_size=3)):
        with contextlib.suppress(ValueError):
            choices[index % len(choices)](number)
    raw = bytearray(message.SerializeToString())
    for index, byte in data.draw(
        st.lists(st.tuples(st.integers(0, 2047), st.binary(max_size=2)), max_size=2)
    ):
        raw[index % len(raw) : index % len(raw) + 1] = byte
    return bytes(raw)


def use(reply):
    records, plan, header, data = open_with_data(reply, None)
    batch = Batch(records, plan, header, (), data)
    assert len(batch.streams) == len(batch.starts) == len(batch.lengths) == len(batch.weights)
    assert batch.handles.ndim in (1, 2)
    return batch


@pytest.mark.timeout(SECONDS + 200)
def test_a_damaged_reply_is_decoded_or_refused(replies):
    outcomes, stop = collections.Counter(), time.monotonic() + SECONDS

    @settings(
        max_examples=500, deadline=5000, database=None, suppress_health_check=list(HealthCheck)
    )
    @given(st.data())
    def attempt(data):
        reply = damage(data, data.draw(st.sampled_from(replies)))
        tracemalloc.start()
        try:
            use(reply)
            outcomes["decoded"] += 1
        except replayring.Error:
            outcomes["refused"] += 1
        finally:
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        assert peak < 1.1 * 2**30

    while not outcomes or time.monotonic() < stop:
        seed(outcomes.total())(attempt)()
    print(dict(outcomes))
    assert min(outcomes["decoded"], outcomes["refused"]) > 20
