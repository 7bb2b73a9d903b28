"""The example Jobs, against the chart's pods."""

import contextlib
import json
import re
import subprocess
import sys

import grpc
import pytest
import yaml

import replayring
from tests.deploy.kubelet import Kubelet
from tests.support.processes import ROOT, eventually

JOBS = ROOT / "deploy/examples/jobs.yaml"


def start_jobs(kubelet, stack):
    """Their commands and tokens, in this checkout's Python, with two actors and a short run."""
    for job in yaml.safe_load_all(JOBS.read_text()):
        spec = job["spec"]["template"]["spec"]
        (container,), (source,) = spec["containers"], spec["volumes"]
        (mount,) = container["volumeMounts"]
        assert mount["name"] == source["name"]
        folder = kubelet.files(source, job["metadata"]["name"])
        words = [
            word.replace(mount["mountPath"], str(folder))
            for word in container["command"][1:] + container["args"]
        ]
        for index in range(min(job["spec"].get("completions", 1), 2)):
            args = [word.replace("$(JOB_COMPLETION_INDEX)", str(index)) for word in words]
            process = subprocess.Popen(
                # It must not stop early, before the restarts are over.
                [sys.executable, *args, "--updates", "4000", "--goal", "inf"],
                cwd=ROOT / "client/python/examples",
                stdout=subprocess.PIPE,
                text=True,
            )
            stack.callback(stack.enter_context(process).kill)
            yield process


def accepts(container, token):
    """Asks one shard, where a client would ask any."""
    with grpc.insecure_channel(f"{container.ip}:50151") as channel:
        call = channel.unary_unary("/replayring.v1.ReplayService/ListTables").future
        code = call(b"", metadata=[("authorization", f"Bearer {token}")], timeout=20).code()
    return code == grpc.StatusCode.OK


def replace_the_jobs_tokens(kubelet):
    """In the manual's three steps: list both, move the clients, and withdraw the old ones."""

    def update_secret(**keys):
        patch = json.dumps({"stringData": keys})
        kubelet.namespace.kubectl("patch", "secret", "replayring", "--patch", patch)
        kubelet.files({"secret": {"secretName": "replayring"}}, "tokens")

    def verdicts(token):
        return {accepts(container, token) for _, container in kubelet.running.values()}

    old = kubelet.secret("replayring")
    new_lines = "actor new-actor\nlearner new-learner\n"
    update_secret(tokens=old["tokens"] + new_lines)
    eventually(lambda: verdicts("new-actor") == {True})
    update_secret(actor="new-actor", learner="new-learner")
    for job in yaml.safe_load_all(JOBS.read_text()):
        kubelet.files(job["spec"]["template"]["spec"]["volumes"][0], job["metadata"]["name"])
    update_secret(tokens=f"admin {old['admin']}\n{new_lines}")
    eventually(lambda: verdicts(old["actor"]) == {False})


@pytest.mark.timeout(600)
def test_the_example_jobs_train_through_a_rolling_restart_and_new_tokens(namespace, tmp_path):
    namespace.validate(JOBS.read_text())
    namespace.helm("install")
    pods = namespace.await_pods(3)
    with Kubelet(namespace, tmp_path) as kubelet, contextlib.ExitStack() as stack:
        for pod in pods:
            kubelet.start(pod)
        learner, *actors = start_jobs(kubelet, stack)
        client = replayring.Client(
            "replayring:50151", kubelet.secret("replayring")["admin"], timeout=120
        )
        client.fetch("cartpole")
        table = client.table("cartpole")
        for pod in reversed(pods):
            sampled = table.stats().sampled
            eventually(lambda sampled=sampled: table.stats().sampled > sampled, 120)
            kubelet.stop(pod)
            kubelet.start(pod)
            eventually(lambda: not table.stats().missing_shards)
        replace_the_jobs_tokens(kubelet)
        assert not client.fetch("cartpole")[1]["finished"], "the restarts came too late"

        outputs = [process.communicate()[0] for process in (learner, *actors)]
        assert [process.returncode for process in (learner, *actors)] == [0, 0, 0]
        print(*outputs)
        # A random policy gets 22.
        assert float(re.search(r"mean return ([\d.]+)", outputs[0])[1]) > 60
        streams = [(stream.end, stream.gaps) for stream in table.streams()]
        assert streams == [(int(output.split()[1]), ()) for output in outputs[1:]]
        stats = json.loads(kubelet.running["replayring-1"][1].exec("replayring", "stats", "--json"))
        assert [shard["memory_limit"] >> 20 for shard in stats["shards"]] == [4096 * 4 // 5] * 3
