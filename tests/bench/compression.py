"""What compression saves and costs, on the frames of real games."""

import numpy as np

import replayring
from tests.bench.measuring import interleave
from tests.bench.workloads import LENGTH, SLICES
from tests.support.frames import atari_frames
from tests.support.processes import resident_bytes

GAMES = (
    "Pong",
    "Breakout",
    "Seaquest",
    "MsPacman",
    "SpaceInvaders",
    "Qbert",
    "Enduro",
    "Frostbite",
)
STEPS = 1000


def _fill(server, codec):
    before = resident_bytes(server.process.pid)
    table = replayring.Client(server.address, shared_memory=False).create_table(
        "t",
        stream_capacity=4 * STEPS,
        slice_len=LENGTH,
        fresh=False,
        compression={"frame": codec} if codec else None,
    )
    for game in GAMES:
        with table.writer(game) as writer:
            for _ in range(4):
                done = np.arange(STEPS) == STEPS - 1
                writer.extend({"frame": atari_frames(game, STEPS), "next": {"done": done}})
    return table, resident_bytes(server.process.pid) - before


def _check(batch):
    for frames, game, start in zip(batch.data["frame"], batch.streams, batch.starts, strict=True):
        assert np.array_equal(frames, atari_frames(game, STEPS)[start % STEPS :][:LENGTH])


def compression(report, server, _):
    with replayring.LocalServer() as for_lz4, replayring.LocalServer() as for_zstd:
        servers = {None: server, "lz4": for_lz4, "zstd": for_zstd}
        filled = {codec: _fill(own, codec) for codec, own in servers.items()}
        times = interleave(
            {codec: (lambda t=t: t.sample(SLICES), _check) for codec, (t, _) in filled.items()},
            rounds=3,
        )
    raw = filled.pop(None)[1]
    for codec, (_, memory) in filled.items():
        report.line(
            f"Atari frames: the daemon's memory with {codec} against without",
            f"{memory / 2**20:.0f} MiB",
            f"{raw / 2**20:.0f} MiB",
            f"1/{raw / memory:.0f}",
            "at most 1/8",
            memory <= raw / 8,
        )
        report.within(
            f"Atari frames: a batch with {codec} against without", times[codec], times[None], 1
        )
