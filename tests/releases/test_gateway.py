"""A released client knows nothing of gateways, and takes one for the daemon that it first asked."""

import pytest

from tests.releases.running import python_output
from tests.support.monitoring import figures
from tests.support.processes import announced
from tests.support.views import SPREAD

PROGRAM = """
import sys, numpy as np, replayring
client, streams = replayring.Client(sys.argv[1], timeout=20), sys.argv[2:]
table = client.create_table("t", stream_capacity=9, slice_len=1, cross_episodes=True)
with table.vector_writer(streams) as writer:
    writer.append({"value": np.arange(3)})
batch = table.sample(3)
assert sorted(batch.data["value"].ravel()) == [0, 1, 2]
assert table.update(batch.handles, {"value": batch.data["value"] + 10}).updated.all()
print(*[shard.address for shard in client.shards()])
"""


def run_through(gateway, release, folder):
    """Returns the addresses that the client ended up with, and the gateway's count of samples."""
    metrics = announced(gateway, "metrics")
    output = python_output("-c", PROGRAM, gateway.address, *SPREAD, client_of=release, cwd=folder)
    return output.split(), figures(metrics)["calls_total", "Sample", "OK"]


@pytest.mark.parametrize("shards", [1, 3])
def test_it_goes_past_a_gateway_to_several_shards(
    release, start_shards, start_gateway, tmp_path, shards
):
    cluster = start_shards(shards)
    gateway = start_gateway(cluster.listed[-1], "--metrics-listen", "127.0.0.1:0")
    expected = ([gateway.address], 1) if shards == 1 else (cluster.listed, 0)
    assert run_through(gateway, release, tmp_path) == expected
    with cluster.client() as client:
        table = client.table("t")
        assert [table.read(stream)["value"].tolist() for stream in SPREAD] == [[10], [11], [12]]
        assert {stream.shard for stream in table.streams()} == set(range(shards))
