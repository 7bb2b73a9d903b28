"""A daemon's metrics and health, as an operator's tools read them."""

import urllib.request

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc
from prometheus_client.parser import text_string_to_metric_families


def scrape(address):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    return direct.open(f"http://{address}/metrics").read().decode()


def figures(address):
    return {
        (sample.name.removeprefix("replayring_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(scrape(address))
        for sample in family.samples
    }


def is_serving(address, service):
    with grpc.insecure_channel(address, [("grpc.use_local_subchannel_pool", 1)]) as channel:
        request = health_pb2.HealthCheckRequest(service=service)
        answer = health_pb2_grpc.HealthStub(channel).Check(request, timeout=20)
    return answer.status == answer.SERVING
