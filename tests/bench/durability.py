"""What a data folder costs. It is made in the temporary folder, which TMPDIR can move."""

import contextlib
import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import replayring
from tests.bench.baselines import bare_server, peer_times
from tests.bench.measuring import duration
from tests.bench.worker import NO_RELEASE, first_release, worker
from tests.bench.workloads import LATENT, PIXELS, SLICES


@contextlib.contextmanager
def _durable_daemon():
    with (
        tempfile.TemporaryDirectory() as folder,
        replayring.LocalServer("--data-dir", folder) as server,
    ):
        yield Path(folder), server, replayring.Client(server.address, shared_memory=False)


def _synced_writes(folder):
    """Seconds a byte in each round. The rounds are those of the daemon: as many, and as large."""
    piece, times = os.urandom(1 << 20), []
    with (folder / "plain").open("wb", buffering=0) as file:
        for _ in range(9):
            started = time.perf_counter()
            for _ in range(470):
                file.write(piece)
            os.fdatasync(file.fileno())
            times.append((time.perf_counter() - started) / (470 << 20))
    return times


def durable_extend(report, *_):
    with _durable_daemon() as (folder, server, client), bare_server() as bare:
        table = PIXELS.fill(client, "t")
        times = peer_times("extend", server.address, bare, table.name)
        server.stop()
        plain = _synced_writes(folder)
    name, slower = max(
        ("a synced file", plain), ("bare gRPC", times["bare"]), key=lambda b: np.median(b[1])
    )
    report.share(
        f"pixels: durable C++ `Extend` against {name}, the slower baseline",
        times["ours"],
        slower,
        0.7,
    )


def _write_steadily(table, stop):
    with table.writer("0", resume=True) as writer:
        for first in range(table.streams()[0].end, 10**7, 50):
            writer.extend(LATENT.records(first, 50))
            if stop.wait(0.005):
                return


def checkpoint(report, *_):
    """Under about 10,000 records a second, with 0.4 GB of updates for each checkpoint to save."""
    context = multiprocessing.get_context("spawn")
    stop, times = context.Event(), {True: [], False: []}
    with _durable_daemon() as (_, _, client), ThreadPoolExecutor(1) as pool:
        table = LATENT.fill(client, "t")
        actor = context.Process(target=_write_steadily, args=(table, stop))
        actor.start()
        for _ in range(3):
            for _ in range(150):
                batch = table.sample(SLICES)
                table.update(batch.handles, {"belief": batch.data["belief"]})
            for saving in (False, True):
                busy = pool.submit(client.checkpoint) if saving else pool.submit(time.sleep, 1)
                while not busy.done():
                    started = time.perf_counter()
                    batch = table.sample(SLICES)
                    times[saving].append(time.perf_counter() - started)
                busy.result()
                LATENT.check(batch.data)
        stop.set()
        actor.join()
    during, without = (np.percentile(times[saving], 99) for saving in (True, False))
    report.line(
        "latent: sample p99 during a checkpoint against without",
        duration(during),
        duration(without),
        f"{during / without:.2f}x the time",
        "at most 2x",
        during <= 2 * without,
    )


def _forget_cached_pages(folder):
    for path in folder.iterdir():
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def recovery(report, *_):
    """Both start with none of the files in this machine's page cache."""
    with _durable_daemon() as (folder, server, client):
        PIXELS.fill(client, "t")
        server.stop()
        ours, plain, buffer = [], [], bytearray(1 << 20)
        for _ in range(3):
            _forget_cached_pages(folder)
            started = time.perf_counter()
            for path in folder.iterdir():
                with path.open("rb", buffering=0) as file:
                    while file.readinto(buffer):
                        pass
            plain.append(time.perf_counter() - started)
            _forget_cached_pages(folder)
            started = time.perf_counter()
            with replayring.LocalServer("--data-dir", str(folder)) as again:
                ours.append(time.perf_counter() - started)
                PIXELS.check(replayring.Client(again.address).table("t").sample(SLICES).data)
    report.within("pixels: recovering 2.5 GB against reading its files", ours, plain)


def small_records(report, *_):
    """Each release recovers a folder that it wrote."""
    measure = "recovering a vector writer's 1,000,000 records of 20 numbers against release 0.1.0"
    if not first_release():
        report.line(measure, "", "", NO_RELEASE)
        return
    module = "tests.bench.recovery_worker"
    with worker(module) as ours, worker(module, variables=first_release()) as released:
        times = [(ours("restart"), released("restart")) for _ in range(3)]
    report.faster(measure, *zip(*times, strict=True), 5)
