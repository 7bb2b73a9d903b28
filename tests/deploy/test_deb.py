"""The .deb's unit and maintainer scripts, installed by dpkg in a throw-away copy of the image."""

import os
from pathlib import Path

import pytest

from tests.deploy.containers import image_root, sh

UNIT = "replayring.service"
RELOAD = "--system daemon-reload"


class Machine:
    """Debian's helpers are real. No systemd runs, and `systemctl` only notes what it is asked."""

    def __init__(self, root):
        self.root = root
        (root / "run/systemd/system").mkdir(parents=True)
        (root / "usr/bin/systemctl").write_text('#!/bin/sh\necho "$*" >>/calls\n')
        (root / "usr/bin/systemctl").chmod(0o755)

    def dpkg(self, *arguments):
        """Returns the calls of systemctl."""
        (self.root / "calls").write_text("")
        sh("dpkg", f"--root={self.root}", "--log=/dev/null", *arguments)
        return (self.root / "calls").read_text().splitlines()

    def install(self):
        (package,) = Path(os.environ["PACKAGE_FOLDER"]).glob("*.deb")
        return self.dpkg("--install", package)


@pytest.fixture
def machine(tmp_path):
    upper, work, root = (tmp_path / name for name in ("upper", "work", "root"))
    for folder in (upper, work, root):
        folder.mkdir()
    layers = f"lowerdir={image_root()},upperdir={upper},workdir={work}"
    sh("mount", "--types", "overlay", "--options", layers, "overlay", root)
    machine = Machine(root)
    machine.dpkg("--purge", "replayring")
    yield machine
    sh("umount", root)


def test_systemd_accepts_the_unit(machine):
    def verify():
        command = ["systemd-analyze", "verify", f"--root={machine.root}", "--recursive-errors=no"]
        return sh(*command, UNIT)

    machine.install()
    verify()
    unit = machine.root / "lib/systemd/system" / UNIT
    unit.write_text(unit.read_text().replace("LoadCredential", "LoadCredentail"))
    with pytest.raises(AssertionError, match="LoadCredentail"):
        verify()


def test_installing_starts_nothing_and_upgrading_restarts_a_running_daemon(machine):
    assert machine.install() == [RELOAD]
    assert not list(machine.root.glob(f"etc/systemd/system/*/{UNIT}"))
    config = machine.root / "etc/replayring/config.yaml"
    config.write_text("tables: {}\n")
    assert machine.install() == [RELOAD, f"try-restart {UNIT}"]
    assert config.read_text() == "tables: {}\n"


def test_removing_stops_the_daemon_and_purging_disables_it_but_keeps_the_secrets(machine):
    machine.install()
    link = machine.root / f"etc/systemd/system/multi-user.target.wants/{UNIT}"
    link.parent.mkdir(parents=True, exist_ok=True)
    link.symlink_to(f"/lib/systemd/system/{UNIT}")
    tokens = machine.root / "etc/replayring/secrets/tokens"
    tokens.write_text("admin secret\n")
    assert machine.dpkg("--remove", "replayring") == [f"stop {UNIT}", RELOAD]
    assert link.is_symlink()
    machine.dpkg("--purge", "replayring")
    assert not link.is_symlink()
    assert tokens.exists()


def test_the_administrators_policy_can_forbid_the_restart(machine):
    machine.install()
    policy = machine.root / "usr/sbin/policy-rc.d"
    policy.write_text("#!/bin/sh\nexit 101\n")
    policy.chmod(0o755)
    assert machine.install() == [RELOAD]
