"""The gateway as the chart and Compose run it."""

import contextlib
import json
import shutil

import pytest
import yaml

import replayring
from tests.deploy.containers import Container, sh, volume
from tests.deploy.kubelet import Kubelet
from tests.deploy.kubernetes import CHART
from tests.support.certificates import Authority
from tests.support.monitoring import figures
from tests.support.processes import ROOT
from tests.support.views import firsts, spread, spread_values

ENABLED = {"enabled": True, "replicas": 1}


def check_job(address, metrics=None, **options):
    with replayring.Client(address, timeout=30, **options) as client:
        table = spread(client.create_table("t", stream_capacity=9, slice_len=1), 1, 2, 3)
        assert {stream.shard for stream in table.streams()} == {0, 1, 2}
        assert sorted(firsts(table.sample(6))) == spread_values(1, 2, 3)
    if metrics:
        assert figures(metrics)["calls_total", "Sample", "OK"] >= 3


def rendered(values):
    text = sh("helm", "template", "replayring", CHART, "--values", "-", text=yaml.dump(values))
    return {(item["kind"], item["metadata"]["name"]): item for item in yaml.safe_load_all(text)}


def make_secret(namespace, name, folder):
    files = {"tls.crt": "server.pem", "tls.key": "server.key", "ca.crt": "ca.pem"}
    sources = [f"--from-file={key}={folder / file}" for key, file in files.items()]
    namespace.kubectl("create", "secret", "generic", name, *sources)


@pytest.mark.parametrize("security", ["tokens", "tls", "mutual tls alone"])
def test_the_charts_gateway_serves_all_shards(namespace, tmp_path, security):
    values, options = {"gateway": ENABLED, "networkPolicy": {"enabled": True}}, {}
    if security != "tokens":
        shards = f"*.replayring.{namespace.name}.svc.cluster.local"
        authority = Authority(tmp_path, "replayring", shards, "replayring-gateway")
        make_secret(namespace, "shards", tmp_path)
        values["tls"], options["tls"] = {"existingSecret": "shards"}, authority.mutual_tls
    if security == "tls":
        options["tls"] = Authority(volume(tmp_path / "own"), "replayring-gateway").tls
        make_secret(namespace, "own", tmp_path / "own")
        values["gateway"] = ENABLED | {"tls": {"existingSecret": "own"}}
    elif security == "mutual tls alone":
        values["tls"]["mutual"], values["tokens"] = True, {"enabled": False}
    namespace.validate(namespace.helm("template", values=values))
    namespace.helm("install", values=values)
    *shards, gateway = namespace.await_pods(4)
    with Kubelet(namespace, volume(tmp_path / "node")) as kubelet:
        for pod in (*shards, gateway):
            kubelet.start(pod)
        if security != "mutual tls alone":
            options["token"] = kubelet.secret("replayring")["learner"]
        check_job("replayring-gateway:50151", "replayring-gateway:9464", **options)
        stranger = {"tls": authority.tls} if "mutual" in security else options | {"token": None}
        with pytest.raises((replayring.PermissionDenied, replayring.Unavailable)):
            replayring.Client("replayring-gateway:50151", timeout=1, **stranger).list_tables()
        kubelet.stop(gateway)


def test_what_selects_the_shards_and_what_selects_the_gateway():
    outside, inside = (
        [{"ipBlock": {"cidr": "192.0.2.0/24"}}],
        [{"podSelector": {"matchLabels": {"a": "b"}}}],
    )
    gateway = ENABLED | {"clients": outside, "service": {"type": "LoadBalancer"}, "memory": "512Mi"}
    values = {
        "networkPolicy": {"enabled": True, "clients": inside},
        "serviceMonitor": {"enabled": True},
    }
    assert not [name for _, name in rendered(values) if "gateway" in name]
    items = rendered(values | {"gateway": gateway})
    pods = {
        name: item["spec"]["template"]
        for (_, name), item in items.items()
        if "template" in item.get("spec", {})
    }

    def selected(selector):
        labels = selector.get("matchLabels", selector).items()
        return [name for name, pod in pods.items() if labels <= pod["metadata"]["labels"].items()]

    for (kind, name), item in items.items():
        if kind not in ("Secret", "ConfigMap"):
            assert selected(item["spec"].get("selector") or item["spec"]["podSelector"]) == [name]
    assert ("PodMonitor", "replayring-gateway") in items
    admitted = items["NetworkPolicy", "replayring"]["spec"]["ingress"][0]["from"]
    assert [name for peer in admitted for name in selected(peer["podSelector"])] == sorted(pods)
    assert items["NetworkPolicy", "replayring-gateway"]["spec"]["ingress"][0]["from"] == outside
    service = items["Service", "replayring-gateway"]["spec"]
    assert (service["type"], [port["port"] for port in service["ports"]]) == (
        "LoadBalancer",
        [50151],
    )
    assert "--memory-limit=409MiB" in pods["replayring-gateway"]["spec"]["containers"][0]["args"]


def test_a_release_from_before_the_gateway_upgrades_with_its_values(namespace, tmp_path):
    older = shutil.copytree(CHART, tmp_path / "chart")
    values = yaml.safe_load((older / "values.yaml").read_text())
    del values["gateway"]
    (older / "values.yaml").write_text(yaml.dump(values))
    namespace.helm("install", chart=older)
    namespace.helm("upgrade", "--reuse-values")
    with pytest.raises(AssertionError, match="--reset-then-reuse-values"):
        namespace.helm("upgrade", "--reuse-values", values={"gateway": {"enabled": True}})
    namespace.helm("upgrade", "--reset-then-reuse-values", values={"gateway": {"enabled": True}})
    namespace.await_pods(5)


def test_composes_gateway_serves_all_shards(tmp_path):
    file = shutil.copy(ROOT / "deploy/compose.shards.yaml", tmp_path)
    (tmp_path / "tokens").write_text("learner secret\n")
    services = json.loads(sh("docker-compose", "--file", file, "config", "--format", "json"))[
        "services"
    ]
    assert [name for name, service in services.items() if "ports" in service] == ["gateway"]
    gateway, hosts = services.pop("gateway"), tmp_path / "hosts"
    hosts.touch()
    with contextlib.ExitStack() as stack:
        for name, service in services.items():
            (data,) = service["volumes"]
            mounts = {
                data["target"]: volume(tmp_path / data["source"]),
                "/run/secrets/tokens": tmp_path / "tokens",
                "/etc/hosts": hosts,
            }
            shard = stack.enter_context(
                Container(service["command"], service["environment"], mounts)
            )
            hosts.write_text(f"{hosts.read_text()}{shard.await_listening().ip} {name}\n")
            shard.exec(*service["healthcheck"]["test"][1:])
        container = stack.enter_context(Container(gateway["command"], mounts={"/etc/hosts": hosts}))
        check_job(
            f"{container.await_listening().ip}:{gateway['ports'][0]['target']}", token="secret"
        )
        container.stop()
