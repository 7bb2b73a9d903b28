"""What views, queues and the newer kinds of key take counts towards the memory limit."""

import contextlib

import numpy as np
import pytest

import replayring
from tests.support.capped import GIB, MIB, capped_server
from tests.support.processes import resident_bytes
from tests.support.queues import LEASED

pytestmark = [pytest.mark.timeout(120), pytest.mark.measures_memory]
LIMIT = 64 * MIB
EPISODES = {"episodes": True, **LEASED}


@pytest.fixture
def client():
    """Its daemon must stay within what docs/durability.md promises, and is killed far past it."""
    with capped_server(LIMIT, beside=GIB) as server:
        with replayring.Client(server.address, timeout=20, shared_memory=False) as connected:
            yield connected
        assert resident_bytes(server.process.pid, "VmHWM") < 1.1 * LIMIT + 64 * MIB


def fill(table, piece):
    """Writes until the daemon refuses. What is left in the writer is lost with the table."""
    writer = table.writer("env")
    for _ in range(1000):
        writer.extend(piece)
        while True:
            try:
                writer.flush(timeout=0.2)
                break
            except replayring.Timeout as error:
                if "--memory-limit" in str(error):
                    return writer
    raise AssertionError("the daemon never refused")


def abandon(table, writer):
    table.client.drop_table(table.name)
    with contextlib.suppress(replayring.NotFound):
        writer.close()


def test_a_chain_of_queues_that_fills_the_memory_can_still_be_worked_off(client):
    """Each record is one byte, and a unit of four views."""
    chain = [client.create_table("t", stream_capacity=10**9, **EPISODES)]
    for before, name in (("default", "a"), ("a", "b"), ("b", "c")):
        chain.append(chain[0].view(name, after=before, **EPISODES))
    writer = fill(chain[0], {"next": {"done": np.ones(10_000, bool)}})
    with pytest.raises(replayring.ResourceExhausted, match="--memory-limit"):
        chain[0].view("late", after="c", **EPISODES)
    for view in chain:
        assert view.sample(5000).ack()
    assert chain[-1].stats().finished == 5000
    abandon(chain[0], writer)


@pytest.mark.parametrize(
    "options", [{"ragged": ["x"]}, {"frame_stack": {"x": 4}}, {"defaults": {"y": np.zeros(4096)}}]
)
def test_ragged_keys_frames_and_defaults_count(client, options):
    table = client.create_table("t", stream_capacity=10**9, **options)
    writer = fill(table, {"x": np.random.default_rng(0).integers(256, size=(50, 4096))})
    assert LIMIT / 2 < table.stats().bytes < LIMIT
    assert len(table.sample(1)) == 1
    abandon(table, writer)
