"""What holds in a new process, which has imported nothing yet."""

import sys

import ml_dtypes
import numpy as np

from tests.support.processes import output_of

ROUND_TRIP = """
import sys

import numpy as np

import replayring

with replayring.LocalServer() as server, replayring.Client(server.address) as client:
    table = client.create_table("t", stream_capacity=1)
    with table.writer("s") as writer:
        writer.append({"value": np.float16(1.5), "note": "text"})
    assert table.sample(1).data["value"].tolist() == [1.5]
    print(sorted({"ml_dtypes", "torch"} & sys.modules.keys()))
"""
FETCH = """
import sys

import replayring

with replayring.Client(sys.argv[1]) as client:
    half = client.fetch("half_precision")[1]["half"]
    print(half.dtype.name, half.tolist())
"""


def test_slow_imports_wait_until_they_are_needed():
    assert output_of(sys.executable, "-c", ROUND_TRIP).strip() == "[]"


def test_bfloat16_arrives_in_a_program_that_never_named_it(client):
    client.publish("half_precision", {"half": np.array([1.5], ml_dtypes.bfloat16)})
    assert output_of(sys.executable, "-c", FETCH, client.address).strip() == "bfloat16 [1.5]"


def test_a_released_pickle_can_be_what_imports_the_package():
    program = r"import pickle; print(pickle.loads(b'creplayring._errors\nTimeout\n.').__name__)"
    assert output_of(sys.executable, "-c", program).strip() == "Timeout"
