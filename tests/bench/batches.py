"""How long a batch takes, beside the peers in process, bare gRPC and the limit."""

import numpy as np

import replayring
from tests.bench.baselines import bare_call, bare_server, peer_times
from tests.bench.limit import limit
from tests.bench.measuring import interleave, median, ratio
from tests.bench.peers import cpprb, flashbax, sb3, torchrl
from tests.bench.report import IN_PROCESS, LIMIT, SAME_HOST, TCP

_RING, _ENSEMBLE, _BARE = "TorchRL", "TorchRL, 16 rings", "bare gRPC"
_SLICE_PEERS = {"Flashbax": flashbax.slices, _RING: torchrl.one_ring, _ENSEMBLE: torchrl.ensemble}
_TRANSITION_PEERS = {
    "cpprb": cpprb.transitions,
    "Flashbax": flashbax.transitions,
    "Stable-Baselines3": sb3.transitions,
    _RING: torchrl.one_ring,
}
# The others are bound by copying, so they are to match the fastest peer and come near the limit.
_TWICE_AS_FAST = {"vector", "sac", "massive"}
_OVER_TCP_AGAINST = {
    _RING: {"vector": 4, "latent": 1.5, "pixels": 1.6},
    _ENSEMBLE: {"vector": 35, "latent": 12, "pixels": 5},
}


def slices(report, server, client, workloads):
    for workload in workloads:
        name, table = workload.name, workload.fill(client, "t")
        with bare_server() as bare:
            times = _measure(server, table, bare, workload, _SLICE_PEERS)
            cpp = peer_times("sample", server.address, bare, table.name)
        client.drop_table("t")
        _report(report, workload, times, _SLICE_PEERS)
        for peer, targets in _OVER_TCP_AGAINST.items():
            speed = ratio(times[peer], times[TCP])
            report.speedup(f"TCP: speed against {peer}", name, speed, targets[name])
        report.cell("C++, same host", name, median(cpp["shared"]))
        report.cell("C++, TCP", name, median(cpp["ours"]))
        for how, key in (("TCP", "ours"), ("TCP, left in pieces", "in_place")):
            row, cost = f"C++, {how}: time against bare gRPC", ratio(cpp[key], cpp["bare"])
            report.cost(row, name, cost, 1.15 if _is_large(workload) else None)


def transitions(report, server, client, workloads):
    for workload in workloads:
        with bare_server() as bare:
            times = _measure(server, workload.fill(client, "t"), bare, workload, _TRANSITION_PEERS)
        client.drop_table("t")
        _report(report, workload, times, _TRANSITION_PEERS)


def _is_large(workload):
    return workload.batch_bytes >= 1e6


def _measure(server, table, bare, workload, peers):
    def check_size(reply):
        assert len(reply) == workload.batch_bytes

    with replayring.Client(server.address) as near, limit(workload) as bare_process:
        contenders = {
            SAME_HOST: workload.sampling(near.table(table.name)),
            LIMIT: bare_process,
            TCP: workload.sampling(table),
            _BARE: (bare_call(bare, workload.batch_bytes), check_size),
        }
        contenders |= {name: make(workload) for name, make in peers.items()}
        return interleave(contenders, rounds=10, seconds=0.05)


def _report(report, workload, times, peers):
    name = workload.name
    seconds = {contender: np.median(measured) for contender, measured in times.items()}
    report.fastest[name] = fastest = min(peers, key=seconds.get)
    seconds[IN_PROCESS] = seconds[fastest]
    report.batch_seconds[name] |= {c: seconds[c] for c in (SAME_HOST, TCP, IN_PROCESS, LIMIT)}
    for peer in (*peers, _BARE):
        report.cell(peer, name, "the fastest" if peer == fastest else median(times[peer]))
    ours, twice = seconds[SAME_HOST], name in _TWICE_AS_FAST
    row = "same host: speed against the fastest in process"
    report.speedup(row, name, seconds[fastest] / ours, 2 if twice else 1)
    row, most = "same host: time against the limit", 1.3 * seconds[LIMIT] + 50e-6
    target = None if twice else "≤ 1.3 and 50 µs"
    report.cell(row, name, f"{ours / seconds[LIMIT]:.2f}x", target, ours <= most)
    row = "TCP: time against bare gRPC"
    report.cost(row, name, seconds[TCP] / seconds[_BARE], 1.15 if _is_large(workload) else 1.3)
