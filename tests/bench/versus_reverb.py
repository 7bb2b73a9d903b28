"""Records a second, in Python, beside Reverb."""

import os
import subprocess
import tempfile
from collections import defaultdict

import numpy as np

import replayring
from tests.bench.measuring import records_a_second
from tests.bench.workloads import LENGTH, SLICES

_MEASURES = {
    ("sample", "sample"): "sampling",
    ("shared", "sample"): "sampling through shared memory",
    ("steps", "steps"): "inserting step by step",
    ("windows", "windows"): "inserting whole windows",
}


def _start_peer(workload, log):
    """Reverb listens on every interface, so it gets a network of its own."""
    isolated = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    program = [os.environ["REVERB_PYTHON"], "-m", "tests.bench.peers.reverb", workload.name]
    pipe = subprocess.PIPE
    return subprocess.Popen([*isolated, *program], stdin=pipe, stdout=pipe, stderr=log, text=True)


def _our_jobs(workload, table, near):
    def writing(writer, put, pieces, size):
        def write():
            for piece in pieces:
                put(piece)
            return len(pieces) * size

        return write, writer.flush

    def sampling(table):
        workload.check(table.sample(SLICES).data)
        return (lambda: len(table.sample(SLICES).data["action"]) * LENGTH,)

    sample, shared = sampling(table), sampling(near)
    steps, windows = table.writer("0"), table.writer("1")
    return {
        "sample": sample,
        "shared": shared,
        "steps": writing(steps, steps.append, workload.steps(), 1),
        "windows": writing(windows, windows.extend, workload.windows(), LENGTH),
    }


def reverb(report, server, client, workloads):
    for workload in workloads:
        ours, theirs = defaultdict(list), defaultdict(list)
        with tempfile.TemporaryFile("w+") as log, _start_peer(workload, log) as peer:
            table = workload.fill(client, "t", fresh=False)
            jobs = _our_jobs(workload, table, replayring.Client(server.address).table("t"))
            for name in [*jobs] * 3:
                if name != "shared":
                    print(name, file=peer.stdin, flush=True)
                    answer = peer.stdout.readline()
                    assert answer, log.seek(0) or log.read()[-3000:]
                    theirs[name].append(float(answer))
                ours[name].append(records_a_second(*jobs[name]))
        for (name, their_name), measure in _MEASURES.items():
            own, other = np.median(ours[name]), np.median(theirs[their_name])
            report.line(
                f"{workload.name}: {measure} against Reverb",
                f"{own:,.0f} records/s",
                f"{other:,.0f} records/s",
                f"{own / other:.1f}x faster",
                "5x",
                own >= 5 * other,
            )
        report.batch_seconds[workload.name]["Reverb"] = (
            SLICES * LENGTH / np.median(theirs["sample"])
        )
        del jobs
        client.drop_table("t")
