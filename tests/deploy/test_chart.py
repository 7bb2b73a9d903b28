"""The chart on a real API server, and its pods on the built image."""

import json
import re
import shutil
import subprocess

import pytest
import yaml

import replayring
from tests.deploy.containers import sh, volume
from tests.deploy.kubelet import Kubelet
from tests.deploy.kubernetes import CHART
from tests.support.certificates import Authority
from tests.support.processes import ROOT, cli, eventually
from tests.support.records import steps, write

TABLE = {"stream_capacity": 1_000_000, "slice_len": 2, "seed": 10_000_000, "init_key": None}
EVERYTHING = {
    "tables": {"replay": TABLE | {"init_key": False}},
    "tls": {"existingSecret": "certificates", "mutual": True},
    "networkPolicy": {"enabled": True},
    "serviceMonitor": {"enabled": True, "labels": {"release": "prometheus"}},
    "persistence": {"storageClass": "fast"},
    "imagePullSecrets": [{"name": "registry"}],
    "podAnnotations": {"team": "rl"},
    "nodeSelector": {"pool": "memory"},
    "tolerations": [{"operator": "Exists"}],
}
# It stands for the Prometheus Operator's, and checks no field.
SERVICE_MONITORS = """
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: servicemonitors.monitoring.coreos.com}
spec:
  group: monitoring.coreos.com
  scope: Namespaced
  names: {plural: servicemonitors, kind: ServiceMonitor}
  versions:
    - {name: v1, served: true, storage: true,
       schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
"""


def check_chart(namespace, folder, values=None, chart=CHART, **client_options):
    namespace.validate(namespace.helm("template", values=values, chart=chart))
    namespace.helm("install", values=values, chart=chart)
    pods = namespace.await_pods(3)
    with Kubelet(namespace, folder) as kubelet:
        # Each passes its probes before the next exists.
        for pod in pods:
            kubelet.start(pod)
        token = kubelet.secret("replayring")["learner"]
        client = replayring.Client("replayring:50151", token, timeout=5, **client_options)
        assert [shard.up for shard in client.shards()] == [True] * 3
        write(client.create_table("replay", **TABLE), steps(4))
        for pod in pods:
            kubelet.stop(pod)
            kubelet.start(pod)
        # Each pod has a new address, and a connection to an old one takes 5 seconds to fail.
        client.timeout = 30
        eventually(lambda: not client.table("replay").stats().missing_shards, 60)
        assert client.table("replay").sample(2).fresh.all(), "a restart lost records"


def test_every_option_at_once(namespace, tmp_path):
    sh("helm", "lint", "--strict", CHART)
    namespace.kubectl("apply", "--filename", "-", text=SERVICE_MONITORS)
    namespace.kubectl("wait", "--for", "condition=established", "crd", "--all")
    authority = Authority(
        tmp_path, "replayring", f"*.replayring.{namespace.name}.svc.cluster.local"
    )
    files = {"tls.crt": "server.pem", "tls.key": "server.key", "ca.crt": "ca.pem"}
    sources = [f"--from-file={key}={tmp_path / name}" for key, name in files.items()]
    namespace.kubectl("create", "secret", "generic", "certificates", *sources)
    check_chart(namespace, tmp_path, EVERYTHING, tls=authority.mutual_tls)


@pytest.mark.parametrize(
    ("file", "right", "wrong", "complaint"),
    [
        ("statefulset.yaml", "livenessProbe", "livenesProbe", "unknown field"),
        ("statefulset.yaml", "Escalation: false", "Escalation: true", "PodSecurity"),
        ("statefulset.yaml", "grpc: {port: 50152}", "grpc: {port: 50153}", "readinessProbe fails"),
        ("_helpers.tpl", "log_format", "log_fromat", "did not start"),
        ("_helpers.tpl", "data_dir: /data/", "data_dir: /var/", "did not start"),
        ("_helpers.tpl", "data_dir: /data/replayring", "", "no table"),
        ("_helpers.tpl", ".svc.", ".scv.", "unavailable"),
    ],
)
def test_a_broken_chart_fails(namespace, tmp_path, file, right, wrong, complaint):
    chart = shutil.copytree(CHART, tmp_path / "chart")
    template = chart / "templates" / file
    template.write_text(template.read_text().replace(right, wrong))
    with pytest.raises((AssertionError, replayring.Error), match=complaint):
        check_chart(namespace, tmp_path, chart=chart)


@pytest.mark.parametrize(
    "values",
    [
        {"shards": 0},
        {"shard": 3},
        {"memory": "4GB"},
        {"gateway": {"replicas": 0}},
        {"gateway": {"memory": "1GB"}},
        {"gateway": {"service": {"type": "Headless"}}},
        {"tokens": {"enabled": False}},
        {"tls": {"mutual": True}},
        {"tables": {"t": {"slice_len": 3}}},
        {"tables": {"t": {"stream_capacity": 3, "slice_length": 3}}},
        {"tables": {"t": {"stream_capacity": "many"}}},
        {"tables": {"t": {"stream_capacity": 3, "init_key": True}}},
        {"tables": {"t": {"stream_capacity": 3, "defaults": {"next": {"cost": 0}}}}},
        {"tables": {"t": {"stream_capacity": 3, "next_of": "obs"}}},
        {"tables": {"t": {"stream_capacity": 3, "frame_stack": {"obs": [4, 84, 84]}}}},
        {"tables": {"t": {"stream_capacity": 3, "lease": 0}}},
        {"tables": {"t": {"stream_capacity": 3, "when_full": "wait"}}},
        {"tables": {"t": {"stream_capacity": 3, "views": {"v": {"ragged": ["x"]}}}}},
        {"tables": {"t": {"stream_capacity": 3, "views": {"v": {"max_records": 3}}}}},
        {"tables": {"t": {"stream_capacity": 3, "views": {"v": {"slice_length": 3}}}}},
        {"tables": {"t": {"stream_capacity": 3, "views": {"default": {"slice_len": 3}}}}},
    ],
    ids=json.dumps,
)
def test_bad_values_are_refused(values):
    with pytest.raises(AssertionError, match=next(iter(values))):
        sh("helm", "template", CHART, "--values", "-", text=yaml.dump(values))


@pytest.mark.parametrize(
    ("memory", "limit"),
    [("200Mi", "100MiB"), ("256Mi", "156MiB"), ("512Mi", "409MiB"), ("1Gi", "819MiB")],
)
def test_the_memory_limit_leaves_room_for_the_program(memory, limit):
    only = ["--show-only", "templates/configmap.yaml"]
    configmap = yaml.safe_load(sh("helm", "template", CHART, "--set", f"memory={memory}", *only))
    assert yaml.safe_load(configmap["data"]["config.yaml"])["memory_limit"] == limit


def test_views_frames_and_defaults_reach_the_daemon(tmp_path):
    note = "long enough for Helm to fold it over two lines, " * 3 + "with: a # in it"
    views = {"ppo": {"fallback": "epoch"}, "whole": {"episodes": True}, "no": {}}
    queue = {"episodes": True, "fallback": "none"}
    views["train"] = queue | {"lease": 30, "max_deliveries": 3, "when_full": "block"}
    views["audit"] = queue | {"after": "train"}
    defaults = {"note": f'string = "{note}"', "next": {"goal": "float32[2] = [0, 0.5]"}}
    frames = {"next_of": {"next": {"y": ["y"]}}, "frame_stack": {"y": [4, -1], "a": {"b": 2}}}
    values = {
        "tables": {"t": {"stream_capacity": 9, "views": views, "defaults": defaults} | frames}
    }
    only = ["--show-only", "templates/configmap.yaml"]
    rendered = sh("helm", "template", CHART, *only, "--values", "-", text=json.dumps(values))
    config = yaml.safe_load(rendered)["data"]["config.yaml"]
    (tmp_path / "config").write_text(config[config.index("tables:") :])
    with replayring.LocalServer("--config", str(tmp_path / "config")) as server:
        described = yaml.safe_load(cli("table", "describe", "t", "--address", server.address))["t"]
    assert described["defaults"] == defaults | {"note": f'string[] = "{note}"'}
    assert frames.items() <= described.items()
    assert described["views"].keys() == views.keys()
    for name, options in views.items():
        assert options.items() <= described["views"][name].items()


def test_upgrading_and_scaling_keep_the_tokens_and_the_volumes(namespace, tmp_path):
    namespace.helm("install")
    first = namespace.await_pods(3)[0]
    tokens = namespace.get("secrets")["replayring"]["data"]
    assert len(set(tokens.values())) == 4
    assert first["spec"]["terminationGracePeriodSeconds"] == 60 + 4096 // 50
    newer = shutil.copytree(CHART, tmp_path / "chart")
    (newer / "Chart.yaml").write_text((CHART / "Chart.yaml").read_text().replace("0.2.0", "9.9.9"))

    namespace.helm("upgrade", values={"shards": 5, "memory": "10Gi"}, chart=newer)
    last = namespace.await_pods(5)[-1]
    assert last["spec"]["containers"][0]["image"] == "replayring:9.9.9"
    assert last["metadata"]["annotations"] != first["metadata"]["annotations"]
    config = yaml.safe_load(namespace.get("configmaps")["replayring"]["data"]["config.yaml"])
    assert (len(config["shards"]), config["memory_limit"]) == (5, "8192MiB")
    namespace.helm("upgrade", values={"shards": 2})
    namespace.await_pods(2)
    assert len(namespace.get("persistentvolumeclaims")) == 5
    assert namespace.get("secrets")["replayring"]["data"] == tokens


@pytest.mark.parametrize("installed_with", [False, None])
def test_marks_stay_off_through_upgrades_that_reuse_the_values(namespace, tmp_path, installed_with):
    def marks(value):
        return {"truncated_key": value, "init_key": value}

    def start_on_the_same_volume():
        pod = namespace.await_pods(1)[0]
        kubelet.start(pod)
        client = replayring.Client("replayring:50151", kubelet.secret("replayring")["admin"])
        assert marks(None).items() <= client.table("t").options.items()
        kubelet.stop(pod)

    table = {"stream_capacity": 9, "slice_len": 2, **marks(installed_with)}
    notes = namespace.helm("install", values={"shards": 1, "tables": {"t": table}})
    assert ("tables.t.init_key to false" in notes) == (installed_with is None)
    with Kubelet(namespace, tmp_path) as kubelet:
        start_on_the_same_volume()
        if installed_with is None:
            namespace.helm("upgrade", "--reuse-values", values={"tables": {"t": marks(False)}})
        namespace.helm("upgrade", "--reuse-values", values={"logFormat": "text"})
        start_on_the_same_volume()


def test_the_way_for_gitops_gives_the_same_output_each_time_and_working_tokens(namespace, tmp_path):
    assert namespace.helm("template") != namespace.helm("template")
    manual = (ROOT / "docs/deployment.md").read_text()
    commands = re.search(r"### With GitOps.*?```sh\n(.*?)```", manual, re.DOTALL)[1]
    commands = re.sub("kubectl|helm template", rf"\g<0> --namespace {namespace.name}", commands)
    *make_secret, render = commands.replace("deploy/", f"{ROOT}/deploy/").splitlines()
    subprocess.run(["sh", "-ec", "\n".join(make_secret)], cwd=tmp_path, check=True)
    rendered = sh(*render.split())
    assert sh(*render.split()) == rendered
    namespace.kubectl("apply", "--filename", "-", text=rendered)
    with Kubelet(namespace, volume(tmp_path / "node")) as kubelet:
        for pod in namespace.await_pods(3):
            kubelet.start(pod)
        for role in ("actor", "learner", "admin"):
            client = replayring.Client("replayring:50151", kubelet.secret("replayring")[role])
            assert client.list_tables() == []


def test_the_plain_manifests_are_the_charts(namespace):
    plain = (ROOT / "deploy/manifests.yaml").read_text()
    command = re.search(r"^# +(helm template .*)", plain, re.MULTILINE)[1]
    rendered = sh(*command.replace("deploy/", f"{ROOT}/deploy/").split())
    assert list(yaml.safe_load_all(plain)) == list(yaml.safe_load_all(rendered))
    namespace.validate(plain.replace('namespace: "replayring"', f"namespace: {namespace.name}"))
