"""Runs the built image as an engine would: as PID 1, on a read-only root, in its own network."""

import contextlib
import itertools
import json
import os
import shlex
import signal
import subprocess
from pathlib import Path

from tests.support.processes import eventually

_numbers = itertools.count(2)


def sh(*command, text=None):
    result = subprocess.run(list(map(str, command)), input=text, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def image_root():
    return Path(os.environ["IMAGE_ROOT"])


def image_config():
    return json.loads(os.environ["IMAGE_CONFIG"])["config"]


def make_network():
    links = [link["ifname"] for link in json.loads(sh("ip", "-json", "link"))]
    is_isolated = "eth0" not in links and not sh("ip", "route")
    assert is_isolated, "use ./run check-deploy"
    for command in (
        "link set lo up",
        "link add hub up type bridge",
        "addr add 10.77.0.1/24 dev hub",
    ):
        sh("ip", *command.split())


class Container(contextlib.AbstractContextManager):
    """Each has a new address, as a pod that is moved does. `mounts` maps its paths to ours."""

    def __init__(self, args, env=None, mounts=None, user=None):
        config, number, root = image_config(), next(_numbers), image_root()
        self.ip = f"10.77.0.{number}"
        self._env = dict(pair.split("=", 1) for pair in config["Env"]) | (env or {})
        self._user = user or config["User"]
        setup = [["mount", "--bind", root, root], ["mount", "-t", "proc", "proc", root / "proc"]]
        for inside, source in {
            "/dev": Path("/dev"),
            "/etc/hosts": Path("/etc/hosts"),
            **(mounts or {}),
        }.items():
            target = root / inside.lstrip("/")
            target.parent.mkdir(parents=True, exist_ok=True)
            target.mkdir(exist_ok=True) if source.is_dir() else target.touch()
            setup.append(["mount", "--rbind", source, target])
        setup += [
            ["mount", "-o", "remount,bind,ro", root],
            ["read", "network_is_there"],
            ["ip", "link", "set", "lo", "up"],
            ["ip", "addr", "add", f"{self.ip}/24", "dev", "eth0"],
            ["ip", "link", "set", "eth0", "up"],
            ["exec", *self._as_its_user(*config["Entrypoint"], *(args or config["Cmd"]))],
        ]
        script = " && ".join(shlex.join(map(str, words)) for words in setup)
        command = ["unshare", "--net", "--mount", "--pid", "--kill-child", "sh", "-c", script]
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        children = Path(f"/proc/{self.process.pid}/task/{self.process.pid}/children")
        eventually(children.read_text)
        self.pid = int(children.read_text())
        sh(*f"ip link add pod{number} up master hub type veth peer eth0 netns {self.pid}".split())
        print(file=self.process.stdin, flush=True)

    def _as_its_user(self, *command):
        variables = [f"{name}={value}" for name, value in self._env.items()]
        return [
            "env",
            "-i",
            *variables,
            "/usr/sbin/chroot",
            f"--userspec={self._user}",
            image_root(),
            *command,
        ]

    def exec(self, *command):
        return sh(
            "nsenter",
            "--target",
            self.pid,
            "--net",
            "--mount",
            "--pid",
            *self._as_its_user(*command),
        )

    def await_listening(self):
        assert self.process.stdout.readline().startswith("listening on"), "it did not start"
        return self

    def stop(self, grace=20):
        os.kill(self.pid, signal.SIGTERM)
        assert self.process.wait(grace) == 0

    def __exit__(self, *exception):
        # Changing its user undid --kill-child.
        if self.process.poll() is None:
            os.kill(self.pid, signal.SIGKILL)
        self.process.communicate()


def volume(path, user=10001):
    path.mkdir(exist_ok=True)
    os.chown(path, user, user)
    return path
