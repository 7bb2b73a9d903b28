"""The memory that records take."""

import replayring
from tests.support.processes import resident_bytes


def memory(report, server, client, workloads):
    """The daemon's peak resident size, with its rings filled and then overwritten 10 times."""
    for workload in workloads:
        with replayring.LocalServer() as own:
            table = workload.fill(replayring.Client(own.address), "t", laps=11)
            workload.check(table.sample(16).data)
            peak = resident_bytes(own.process.pid, "VmHWM") / 2**20
            held = table.stats().bytes / 2**20
        result = f"{peak / held:.2f}x, or {peak - held:.0f} MiB more"
        report.line(
            f"{workload.name}: resident memory against record bytes",
            f"{peak:.0f} MiB",
            f"{held:.0f} MiB",
            result,
            "1.05x + 64 MiB",
            peak <= 1.05 * held + 64,
        )
