"""Whether a batch takes longer in a larger table."""

from tests.bench.measuring import interleave
from tests.bench.workloads import VECTOR, rows


def scale(report, server, client):
    """Large tables beside small ones, with a step written to 16 streams between samples."""
    shapes = {
        "100k": (100_000, 16),
        "10M": (10_000_000, 16),
        "16": (1_000_000, 16),
        "4096": (1_000_000, 4096),
    }
    tables = {name: VECTOR.fill(client, name, *shape) for name, shape in shapes.items()}
    streams = [str(number) for number in range(16)]
    writers = {name: table.vector_writer(streams, resume=True) for name, table in tables.items()}
    ends = {name: records // count for name, (records, count) in shapes.items()}

    def write(name):
        writers[name].append(rows(VECTOR.records(ends[name], 1), [0] * 16))
        writers[name].flush()
        ends[name] += 1

    times = interleave(
        {name: VECTOR.sampling(table) for name, table in tables.items()},
        seconds=0.05,
        between=write,
    )
    report.within("vector: 10M records against 100,000", times["10M"], times["100k"], 1.2)
    report.within("vector: 4,096 streams against 16", times["4096"], times["16"], 1.2)
