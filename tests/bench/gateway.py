"""A batch through a gateway, against one from its three shards directly. All is over TCP."""

import replayring
from tests.bench.measuring import interleave
from tests.support.cluster import Cluster
from tests.support.gateway import Gateway
from tests.support.stub import Stub, batch_of

RECORDS = 48_000


def _stock_sampling(stub, workload):
    def sample():
        return batch_of(stub.Sample(table=workload.name, slices=workload.slices))

    def check(batch):
        workload.check_leaves({tuple(key.split(".")): leaf for key, leaf in batch.items()})

    return sample, check


def gateway(report, _server, _client, workloads):
    with (
        Cluster(3) as cluster,
        Gateway(cluster.start_all().listed[0]) as running,
        cluster.client(shared_memory=False) as direct,
        replayring.Client(running.address, shared_memory=False) as relayed,
        Stub(running.address) as stub,
    ):
        for workload in workloads:
            table = workload.fill(direct, workload.name, RECORDS)
            assert {stream.shard for stream in table.streams()} == {0, 1, 2}
            contenders = {
                "direct": workload.sampling(table),
                "our client": workload.sampling(relayed.table(workload.name)),
                "a stock stub": _stock_sampling(stub, workload),
            }
            times = interleave(contenders, rounds=10)
            for caller in ("our client", "a stock stub"):
                measure = f"{workload.name}: {caller} through the gateway against three shards"
                report.within(measure, times[caller], times["direct"], 2)
            direct.drop_table(workload.name)
