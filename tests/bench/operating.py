"""What shards and metrics cost."""

import contextlib
import threading
import time
import urllib.request
from collections import defaultdict

import numpy as np

import replayring
from tests.bench.measuring import interleave
from tests.bench.workloads import PIXELS, SLICES, STREAMS, VECTOR
from tests.support.processes import announced


def _cpu_seconds(servers):
    # Linux numbers the CPU clock of a process like this.
    clocks = [~server.process.pid << 3 | 2 for server in servers]
    return sum(map(time.clock_gettime, clocks))


def shards(report, *_):
    """The daemons' processor time for each byte, on full rings, over TCP."""
    costs, times = defaultdict(list), defaultdict(list)
    with contextlib.ExitStack() as stack:
        setups = {}
        for count in (1, 2, 4):
            servers = [
                stack.enter_context(replayring.LocalServer("--shard-index", str(i)))
                for i in range(count)
            ]
            client = replayring.Client([server.address for server in servers], shared_memory=False)
            table = PIXELS.fill(client, "t", fresh=False)
            writers = [table.writer(str(stream), resume=True) for stream in range(STREAMS)]
            setups[count] = servers, table, writers
        first = PIXELS.records_held // STREAMS
        for round_ in range(5):
            for count, (servers, table, writers) in setups.items():
                before = _cpu_seconds(servers)
                for _ in range(40):
                    started = time.perf_counter()
                    batch = table.sample(SLICES)
                    times[count].append(time.perf_counter() - started)
                between = _cpu_seconds(servers)
                for writer in writers:
                    for part in PIXELS.pieces(2000, first + 2000 * round_):
                        writer.extend(part)
                    writer.flush()
                costs["sampled", count].append((between - before) / (40 * PIXELS.batch_bytes))
                costs["written", count].append(
                    (_cpu_seconds(servers) - between) / (STREAMS * 2000 * PIXELS.record_bytes)
                )
                PIXELS.check(batch.data)
        for _, _, writers in setups.values():
            for writer in writers:
                writer.close()
    for what in ("sampled", "written"):
        for count in (2, 4):
            ours, one = (np.median(costs[what, n]) * 1e9 for n in (count, 1))
            report.line(
                f"pixels: daemon CPU for each byte {what}, {count} shards against one",
                f"{ours:.3f} s/GB",
                f"{one:.3f} s/GB",
                f"{ours / one:.2f}x",
                "at most 1.3x",
                ours <= 1.3 * one,
            )
    report.within("pixels: Python's time for a batch, 4 shards against one", times[4], times[1])


def metrics(report, *_):
    """On the smallest batches, with a scrape each second. Four pairs of daemons even out luck."""
    times, stop = defaultdict(list), threading.Event()
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def scrape(address):
        while not stop.wait(1):
            assert b"replayring_calls_total" in direct.open(f"http://{address}/metrics").read()

    for _ in range(4):
        with (
            replayring.LocalServer("--metrics-listen", "127.0.0.1:0") as on,
            replayring.LocalServer() as off,
        ):
            tables = {
                name: VECTOR.fill(replayring.Client(server.address, shared_memory=False), "t")
                for name, server in (("on", on), ("off", off))
            }
            scraper = threading.Thread(target=scrape, args=[announced(on, "metrics")])
            scraper.start()
            calls = {name: VECTOR.sampling(table) for name, table in tables.items()}
            for name, measured in interleave(calls, rounds=100, seconds=0.01).items():
                times[name] += measured
            stop.set()
            scraper.join()
            stop.clear()
    report.within("vector: with metrics against without", times["on"], times["off"], 1.02)
