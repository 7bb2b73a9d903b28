"""Each package, installed outside the checkout, runs the main job there."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import tomllib

from tests.support.processes import DAEMON, ROOT, output_of

pytestmark = pytest.mark.timeout(1200)
OUTSIDE = {"PYTHONPATH": None, "REPLAYRING_DAEMON": None}
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
MAIN_JOB = """
import numpy as np, replayring
assert "site-packages" in replayring.__file__

shards = [replayring.LocalServer("--shard-index", index) for index in "01"]
with shards[0] as a, shards[1] as b:
    for name, address in (("one", a.address), ("two", [a.address, b.address])):
        table = replayring.Client(address).create_table(
            name, stream_capacity=99, slice_len=4, compression={"frame": "lz4"}
        )
        with table.vector_writer(list("abcdefgh")) as writer:
            for step in range(8):
                frames = np.full((8, 999), step, np.float32)
                writer.append({"frame": frames, "copy": frames, "next": {"done": [False] * 8}})
        for _ in range(4):
            batch = table.sample(8)
            assert (batch.data["frame"][..., 0] == batch.handles["position"]).all()
            assert table.update(batch.handles, {"copy": batch.data["frame"]}).updated.all()
print("done")
"""


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    output_of("./run", "package", "all", folder)
    return lambda pattern: next(folder.glob(pattern))


def oldest_python():
    release = PROJECT["project"]["requires-python"].removeprefix(">=")
    from_pyenv = sorted(Path.home().glob(f".pyenv/versions/{release}.*/bin/python"))
    return from_pyenv[-1] if from_pyenv else release


def install(folder, *arguments, python=sys.executable, env=None):
    output_of("uv", "venv", "--python", python, folder / "env")
    output_of(
        "uv",
        "pip",
        "install",
        "--python",
        folder / "env",
        *arguments,
        cwd=folder,
        env=OUTSIDE | (env or {}),
    )
    return folder / "env/bin"


def run_main_job(programs, *more_programs):
    path = os.pathsep.join(map(str, [programs, *more_programs]))
    assert (
        output_of(programs / "python", "-c", MAIN_JOB, cwd=programs, env=OUTSIDE | {"PATH": path})
        == "done\n"
    )


def test_the_platform_wheel_needs_no_system_package_and_works_with_the_newest(packages, tmp_path):
    wheel = packages("*manylinux*.whl")
    programs = install(tmp_path, f"{wheel}[compression]", "--upgrade")
    run_main_job(programs)
    serve = [programs / "replayring", "serve", "--stop-with-stdin", "--listen", "127.0.0.1:0"]
    assert b"listening on" in subprocess.check_output(serve, input=b"", env={})
    package = next(tmp_path.glob("env/lib/*/site-packages/replayring"))
    assert (package / "py.typed").exists()
    linked = re.findall(r"(\S+)\.so\S* => (\S+)", output_of("ldd", package / "bin/replayring"))
    of_the_system = {name for name, path in linked if not path.startswith(str(tmp_path))}
    assert of_the_system <= {
        "libc",
        "libm",
        "libgcc_s",
        "libstdc++",
        "libz",
        "libatomic",
        "libresolv",
    }
    glibc = re.search(r"manylinux_(\d+)_(\d+)", wheel.name).expand(r"glibc \1.\2")
    assert glibc in (ROOT / "README.md").read_text()


def test_the_pure_wheel_works_with_the_oldest_and_with_the_daemon_of_the_deb(packages, tmp_path):
    declared = [
        *PROJECT["project"]["dependencies"],
        *PROJECT["project"]["optional-dependencies"]["compression"],
    ]
    oldest = ["--resolution", "lowest-direct", "--only-binary", ":all:", *declared]
    programs = install(tmp_path, packages("*py3-none-any.whl"), *oldest, python=oldest_python())
    for command in (["replayring", "--version"], ["python", "-c", MAIN_JOB]):
        result = subprocess.run(
            command, capture_output=True, text=True, env={"PATH": str(programs)}
        )
        assert "install the platform wheel or the .deb" in result.stderr

    root = tmp_path / "root"
    (root / "var/lib/dpkg").mkdir(parents=True)
    # Its dependencies are those of this machine, and not in that root.
    dpkg = ["dpkg", f"--root={root}", f"--log={tmp_path}/log", "--force-depends,not-root,bad-path"]
    output_of(*dpkg, "--install", packages("*.deb"))
    run_main_job(programs, root / "usr/bin")
    unit = (root / "lib/systemd/system/replayring.service").read_text()
    command = re.search(r"ExecStart=(.*)", unit)[1].replace(" /", f" {root}/").split()
    flags = ["--listen", "127.0.0.1:0", "--data-dir", tmp_path / "data", "--stop-with-stdin"]
    assert b"listening on" in subprocess.check_output(
        [f"{root}{command[0]}", *command[1:], *flags], input=b""
    )


@pytest.fixture(scope="module")
def git_url(tmp_path_factory):
    """Of the files as they are now, committed or not."""
    folder = tmp_path_factory.mktemp("repository")
    output_of("git", "init", folder)
    git = [
        "git",
        f"--git-dir={folder}/.git",
        f"--work-tree={ROOT}",
        "-c",
        "user.name=t",
        "-c",
        "user.email=t@t.test",
    ]
    output_of(*git, "add", "--all")
    output_of(*git, "commit", "--no-gpg-sign", "--no-verify", "--message", "All")
    return f"git+file://{folder}"


def pip_install(folder, url, **env):
    programs = install(folder, "pip")
    output_of(programs / "pip", "install", "--no-compile", url, cwd=folder, env=OUTSIDE | env)
    return programs


def test_pip_builds_the_daemon_from_a_git_url(git_url, tmp_path):
    run_main_job(pip_install(tmp_path, git_url))


def test_without_the_build_dependencies_pip_names_them_and_the_switch(git_url, tmp_path):
    hidden = {"CMAKE_ARGS": "-DCMAKE_DISABLE_FIND_PACKAGE_gRPC=ON"}
    with pytest.raises(AssertionError, match=r"(?s)libgrpc\+\+-dev.*REPLAYRING_CLIENT_ONLY=1"):
        pip_install(tmp_path, git_url, **hidden)
    shutil.rmtree(tmp_path / "env")
    run_main_job(
        pip_install(tmp_path, git_url, REPLAYRING_CLIENT_ONLY="1", **hidden), Path(DAEMON).parent
    )
    needed = re.search(
        r"build_packages=\((.*?)\)", (ROOT / "scripts/setup.sh").read_text(), re.DOTALL
    )[1]
    named = PROJECT["tool"]["scikit-build"]["messages"]["after-failure"].split()
    assert set(needed.split()) - set(named) == {"ccache", "cmake", "ninja-build"}


def test_the_installed_cpp_client_is_found_and_shows_no_grpc(server, client, tmp_path):
    output_of(
        "cmake", "--install", "build", "--component", "client", "--prefix", tmp_path / "prefix"
    )
    shutil.copy(ROOT / "client/cpp/examples/quickstart.cc", tmp_path / "simulator.cc")
    project = re.search(r"```cmake\n(.*?)```", (ROOT / "docs/cpp.md").read_text(), re.DOTALL)[1]
    (tmp_path / "CMakeLists.txt").write_text(project)
    output_of(
        "cmake", "-B", "out", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={tmp_path}/prefix", cwd=tmp_path
    )
    output_of("ninja", cwd=tmp_path / "out")
    assert output_of(tmp_path / "out/simulator", server.address).split()[::2] == list("012345")
    included = output_of("ninja", "-t", "deps", cwd=tmp_path / "out").replace(str(tmp_path), "")
    assert "replayring/tensor/tensordict.h" in included
    assert "grpc" not in included
    assert str(ROOT) not in included
