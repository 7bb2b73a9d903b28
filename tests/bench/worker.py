"""Contenders that need a process of their own: another Python, release or network."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile

_IN_OWN_NETWORK = ("unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh")
NO_NETWORK = "skipped: no network namespace can be made here"
NO_RELEASE = "skipped: this clone lacks release 0.1.0"


def can_isolate():
    try:
        return subprocess.run([*_IN_OWN_NETWORK, "true"], capture_output=True).returncode == 0
    except FileNotFoundError:
        return False


def require_isolation():
    """For a peer that listens on every interface or looks for an outside address."""
    links = json.loads(subprocess.check_output(["ip", "-json", "link", "show", "up"]))
    if [link["ifname"] for link in links if link] != ["lo"]:
        sys.exit("this peer runs only in a network that has nothing but loopback")


def first_release():
    """The variables that give a worker release 0.1.0's client and daemon, if it was built."""
    folder = os.environ.get("FIRST_RELEASE")
    return folder and {
        "PYTHONPATH": f"{folder}/client/python",
        "REPLAYRING_DAEMON": f"{folder}/build/bin/replayring",
    }


@contextlib.contextmanager
def worker(module, *arguments, python=sys.executable, variables=None, isolated=False):
    """Runs a module that calls `serve`. Yields a function that calls one of its jobs by name."""
    command = [*(_IN_OWN_NETWORK if isolated else ()), python, "-m", module, *arguments]
    pipe, environment = subprocess.PIPE, os.environ | (variables or {})
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=log, text=True, env=environment
        ) as process,
    ):

        def answer():
            if line := process.stdout.readline():
                return json.loads(line)
            log.seek(0)
            raise RuntimeError(f"{module} has ended:\n{log.read()[-3000:]}")

        def ask(*job):
            print(json.dumps(job), file=process.stdin, flush=True)
            return answer()

        # Its start must not compete with another contender's turn.
        answer()
        yield ask


def take_output():
    """Keeps standard output for answers. What libraries and children print goes to the log."""
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    return answers


def serve(answers, **jobs):
    """Runs the jobs that are asked for, until the input ends."""
    print(json.dumps("ready"), file=answers)
    for line in sys.stdin:
        name, *arguments = json.loads(line)
        print(json.dumps(jobs[name](*arguments)), file=answers)
