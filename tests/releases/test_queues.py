"""The first client cannot acknowledge, so it gets no leased units. It can still write them."""

import pytest

from tests.releases.running import python_output
from tests.support.queues import QUEUE, counts

PROGRAM = """
import sys, numpy as np, replayring
table = replayring.Client(sys.argv[1], timeout=20).table("t")
with table.writer("env") as writer:
    writer.extend({"value": np.arange(3), "episode": np.zeros(3, int)})
for take in (lambda: table.sample(1), lambda: next(table.batches(1))):
    try:
        take()
    except replayring.InvalidArgument as error:
        print(error)
"""


@pytest.mark.parametrize("shards", [1, 2])
def test_it_is_told_why_and_takes_nothing(first_release, start_shards, tmp_path, shards):
    with start_shards(shards).client() as client:
        table = client.create_table("t", stream_capacity=9, when_full="block", **QUEUE)
        output = python_output("-c", PROGRAM, client.address, client_of=first_release, cwd=tmp_path)
        assert output.count("must be acknowledged") == 2
        assert counts(table) == {"fresh_queued": 3}
