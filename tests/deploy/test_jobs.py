"""The example Jobs, against the chart's pods."""

import contextlib
import json
import os
import re
import subprocess
import sys

import pytest
import yaml

import replayring
from tests.deploy.kubelet import Kubelet
from tests.support.processes import ROOT, eventually

JOBS = ROOT / "deploy/examples/jobs.yaml"


def start_jobs(kubelet, stack):
    """Their commands and tokens, in this checkout's Python, with two actors and a short run."""
    for job in yaml.safe_load_all(JOBS.read_text()):
        pod = job["spec"]["template"]
        (container,) = pod["spec"]["containers"]
        for index in range(min(job["spec"].get("completions", 1), 2)):
            args = [
                word.replace("$(JOB_COMPLETION_INDEX)", str(index)) for word in container["args"]
            ]
            process = subprocess.Popen(
                [sys.executable, *container["command"][1:], *args, "--updates", "4000"],
                cwd=ROOT / "client/python/examples",
                env=os.environ | kubelet.environment(pod),
                stdout=subprocess.PIPE,
                text=True,
            )
            stack.callback(stack.enter_context(process).kill)
            yield process


@pytest.mark.timeout(600)
def test_the_example_jobs_train_through_a_rolling_restart(namespace, tmp_path):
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
