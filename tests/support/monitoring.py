"""A daemon's metrics and health, as an operator's tools read them."""

import contextlib
import urllib.request

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc
from prometheus_client.parser import text_string_to_metric_families

from tests.support.processes import eventually
from tests.support.records import steps, write


def scrape(address):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    return direct.open(f"http://{address}/metrics").read().decode()


def figures(address):
    return {
        (sample.name.removeprefix("replayring_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(scrape(address))
        for sample in family.samples
    }


@contextlib.contextmanager
def stuck_queue(client):
    """The view "train" of the table "rollouts" blocks a writer, and each of its counts differs."""
    table = client.create_table("rollouts", stream_capacity=16)
    queue = {"slice_len": 1, "fallback": "none"}
    train = table.view(
        "train", **queue, lease=600, max_deliveries=2, version_key="value", when_full="block"
    )
    table.view("audit", **queue, after="train")
    write(table, steps(16))
    held = train.sample(1, min_version=4)
    for _ in range(2):
        train.sample(3).release()
    train.sample(2).release()
    train.sample(2).ack()
    # Four records may go, and the next is leased.
    write(table, steps(4), "env")
    with table.writer("env") as writer:
        writer.extend(steps(1))
        eventually(lambda: train.stats().blocked_writers == 1)
        try:
            yield
        finally:
            held.ack()


def is_serving(address, service):
    with grpc.insecure_channel(address, [("grpc.use_local_subchannel_pool", 1)]) as channel:
        request = health_pb2.HealthCheckRequest(service=service)
        answer = health_pb2_grpc.HealthStub(channel).Check(request, timeout=20)
    return answer.status == answer.SERVING
