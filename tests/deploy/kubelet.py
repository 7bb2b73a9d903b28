"""Runs the API server's pods on the built image, with their volumes, names and probes."""

import base64
import contextlib
import re
from pathlib import Path

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from tests.deploy.containers import Container, volume
from tests.support.processes import replace_file


class Kubelet(contextlib.AbstractContextManager):
    def __init__(self, namespace, folder):
        self.namespace, self.folder, self.running = namespace, folder, {}

    def secret(self, name):
        data = self.namespace.get("secrets")[name]["data"]
        return {key: base64.b64decode(value).decode() for key, value in data.items()}

    def environment(self, pod):
        def value(variable):
            if reference := variable.get("valueFrom", {}).get("fieldRef"):
                label = re.fullmatch(r"metadata.labels\['(.*)'\]", reference["fieldPath"])[1]
                return pod["metadata"]["labels"][label]
            return variable["value"]

        return {
            variable["name"]: value(variable)
            for variable in pod["spec"]["containers"][0].get("env", [])
        }

    def files(self, source, folder):
        """Writes a Secret's or a ConfigMap's volume into a folder, or brings it up to date."""
        if secret := source.get("secret"):
            files = self.secret(secret["secretName"])
            if "items" in secret:
                files = {item["path"]: files[item["key"]] for item in secret["items"]}
        else:
            files = self.namespace.get("configmaps")[source["configMap"]["name"]]["data"]
        volume(self.folder / folder, 0)
        for name, text in files.items():
            replace_file(self.folder / folder / name, text)
        return self.folder / folder

    def _volume(self, source, group):
        if claim := source.get("persistentVolumeClaim"):
            assert claim["claimName"] in self.namespace.get("persistentvolumeclaims")
            return volume(self.folder / claim["claimName"], group)
        return self.files(source, source["name"])

    def start(self, pod):
        spec, context = pod["spec"], pod["spec"]["securityContext"]
        (container,) = spec["containers"]
        volumes = {v["name"]: self._volume(v, context["fsGroup"]) for v in spec.get("volumes", [])}
        mounts = {
            mount["mountPath"]: volumes[mount["name"]]
            for mount in container.get("volumeMounts", [])
        }
        user = f"{context['runAsUser']}:{context['runAsGroup']}"
        self.running[pod["metadata"]["name"]] = (
            pod,
            Container(container["args"], self.environment(pod), mounts, user),
        )
        self._publish_names()
        self.running[pod["metadata"]["name"]][1].await_listening()
        for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
            assert probe not in container or self.probe(pod, probe), f"the {probe} fails"

    def stop(self, pod):
        with self.running.pop(pod["metadata"]["name"])[1] as container:
            container.stop(pod["spec"]["terminationGracePeriodSeconds"])
        self._publish_names()

    def probe(self, pod, kind):
        probe = pod["spec"]["containers"][0][kind]
        request = health_pb2.HealthCheckRequest(service=probe["grpc"]["service"])
        with grpc.insecure_channel(
            f"{self.running[pod['metadata']['name']][1].ip}:{probe['grpc']['port']}"
        ) as channel:
            try:
                reply = health_pb2_grpc.HealthStub(channel).Check(
                    request, timeout=probe["timeoutSeconds"]
                )
            except grpc.RpcError:
                return False
        return reply.status == reply.SERVING

    def _publish_names(self):
        """What the cluster's DNS does. An ordinary Service's name leads straight to its pods."""
        lines = ["127.0.0.1 localhost"]
        for name, service in self.namespace.get("services").items():
            domain = f"{name}.{self.namespace.name}.svc.cluster.local"
            for host, (pod, container) in self.running.items():
                is_selected = (
                    service["spec"]["selector"].items() <= pod["metadata"]["labels"].items()
                )
                if is_selected and service["spec"]["clusterIP"] != "None":
                    lines += [f"{container.ip} {alias}" for alias in (domain, name)]
                elif is_selected and pod["spec"]["subdomain"] == name:
                    lines += [
                        f"{container.ip} {alias}" for alias in (f"{host}.{domain}", domain, name)
                    ]
        Path("/etc/hosts").write_text("\n".join(lines) + "\n")

    def __exit__(self, *exception):
        for _, container in self.running.values():
            container.__exit__()
