"""The first client never takes the bytes of a ragged key for its values."""

import numpy as np

from tests.releases.running import python_output
from tests.support.records import write

PROGRAM = """
import sys, numpy as np, replayring
table = replayring.Client(sys.argv[1], timeout=20).table(sys.argv[2])

def append(tokens):
    with table.writer("old") as writer:
        writer.append({"tokens": tokens, "reward": 1.0})

for call in (
    lambda: table.sample(1),
    lambda: table.read("env"),
    lambda: append(np.ones(2, np.int32)),
    lambda: append(b"123"),
):
    try:
        print("accepted", call())
    except replayring.InvalidArgument as error:
        print(error)
print(table.sample(1, keys=["reward"]).data["reward"].tolist())
"""


def test_it_is_told_of_a_ragged_key_and_can_read_the_others(first_release, make_table, tmp_path):
    table = write(make_table(ragged=["tokens"]), {"tokens": [np.int32([1, 2])], "reward": [0.5]})
    arguments = ("-c", PROGRAM, table.client.address, table.name)
    sample, read, *writes, others = python_output(
        *arguments, client_of=first_release, cwd=tmp_path
    ).splitlines()
    for message in (sample, read, *writes):
        assert "tokens" in message
        assert not message.startswith("accepted")
    assert "ragged" in sample
    assert "ragged" in read
    assert (len(writes), others, table.stats().size) == (2, "[0.5]", 1)
