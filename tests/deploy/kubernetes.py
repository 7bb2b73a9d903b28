"""A real API server and controller manager. There is no node, so pods stay Pending."""

import contextlib
import json
import os
import subprocess

import yaml

from tests.deploy.containers import sh
from tests.support.processes import ROOT, eventually

CHART = ROOT / "deploy/helm/replayring"
_KUBECONFIG = """
clusters: [{name: c, cluster: {server: "https://127.0.0.1:6443", insecure-skip-tls-verify: true}}]
users: [{name: u, user: {token: test}}]
contexts: [{name: x, context: {cluster: c, user: u}}]
current-context: x
"""


@contextlib.contextmanager
def control_plane(folder):
    (folder / "tokens.csv").write_text("test,admin,admin,system:masters\n")
    (folder / "kubeconfig").write_text(_KUBECONFIG)
    (folder / "kubeconfig").chmod(0o600)
    os.environ["KUBECONFIG"] = str(folder / "kubeconfig")
    sh("openssl", "genrsa", "-out", folder / "accounts.key", "2048")
    with contextlib.ExitStack() as stack:

        def start(command):
            log = stack.enter_context((folder / f"{command.split()[0]}.log").open("w"))
            process = stack.enter_context(
                subprocess.Popen(command.split(), cwd=folder, stdout=log, stderr=log)
            )
            stack.callback(process.kill)

        start(
            "etcd --data-dir etcd --listen-client-urls http://127.0.0.1:2379 "
            "--advertise-client-urls http://127.0.0.1:2379 "
            "--listen-peer-urls http://127.0.0.1:2380"
        )
        start(
            "kube-apiserver --etcd-servers http://127.0.0.1:2379 --cert-dir certs "
            "--bind-address 127.0.0.1 --advertise-address 127.0.0.1 "
            "--endpoint-reconciler-type none "
            "--token-auth-file tokens.csv --service-cluster-ip-range 10.78.0.0/24 "
            "--service-account-issuer test --service-account-key-file accounts.key "
            "--service-account-signing-key-file accounts.key"
        )
        ready = ["kubectl", "get", "--raw", "/readyz"]
        eventually(lambda: subprocess.run(ready, capture_output=True).returncode == 0, 90)
        start(
            "kube-controller-manager --kubeconfig kubeconfig --secure-port 0 --leader-elect=false "
            "--controllers statefulset,deployment,replicaset,serviceaccount"
        )
        yield


class Namespace:
    """It enforces Pod Security "restricted"."""

    def __init__(self, name):
        self.name = name
        sh("kubectl", "create", "namespace", name)
        self.kubectl(
            "label",
            "namespace",
            name,
            *(f"pod-security.kubernetes.io/{mode}=restricted" for mode in ("enforce", "warn")),
        )
        eventually(lambda: self.get("serviceaccounts"))

    def kubectl(self, *arguments, text=None):
        return sh("kubectl", "--namespace", self.name, *arguments, text=text)

    def get(self, kind):
        items = json.loads(self.kubectl("get", kind, "--output", "json"))["items"]
        return {item["metadata"]["name"]: item for item in items}

    def helm(self, *verb, values=None, chart=CHART):
        return sh(
            "helm",
            *verb,
            "replayring",
            chart,
            "--namespace",
            self.name,
            "--values",
            "-",
            text=yaml.dump(values or {}),
        )

    def validate(self, manifests):
        flags = ["--dry-run=server", "--validate=strict", "--warnings-as-errors"]
        return self.kubectl("apply", *flags, "--filename", "-", text=manifests)

    def await_pods(self, count):
        eventually(lambda: len(self.get("pods")) == count)
        return [pod for _, pod in sorted(self.get("pods").items())]
