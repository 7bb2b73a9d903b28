"""Measures replayring and its baselines side by side. Run it while nothing else does."""

import argparse
import os

import replayring
from tests.bench import compression, crowds, distance, durability, operating, sampling, writing
from tests.bench.chart import save_chart
from tests.bench.growth import growth
from tests.bench.measuring import Report
from tests.bench.stalls import stalls
from tests.bench.versus_reverb import reverb

GROUPS = {
    group.__name__: group
    for group in (
        *(sampling.sample, reverb, sampling.scale, writing.append, writing.extend, writing.memory),
        *(sampling.tensordict, sampling.prefetch, sampling.priorities, sampling.write_back),
        *(durability.durable_extend, durability.checkpoint, durability.recovery),
        *(compression.compression, crowds.mixed, crowds.writers, distance.distance, growth),
        *(operating.shards, operating.metrics, stalls),
    )
}


def main():
    parser = argparse.ArgumentParser(prog="./run bench", description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"default: {' '.join(GROUPS)}")
    parser.add_argument("--chart", metavar="FILE", help="draw the groups sample and reverb")
    arguments = parser.parse_args()
    names = arguments.groups or list(GROUPS)
    if unknown := set(names) - GROUPS.keys():
        parser.error(f"there is no group {min(unknown)}")
    print(f"Medians, over loopback TCP, on {os.cpu_count()} cores.\n")
    report = Report()
    for name in names:
        with (
            replayring.LocalServer() as server,
            replayring.Client(server.address, shared_memory=False) as client,
        ):
            GROUPS[name](report, server, client)
    print(f"\n{report.misses} targets missed.")
    if arguments.chart:
        save_chart(report.batch_seconds, arguments.chart)


if __name__ == "__main__":
    main()
