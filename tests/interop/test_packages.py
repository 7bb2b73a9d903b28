"""Each package, installed outside the checkout, runs the main job there."""

import json
import os
import re
import shutil
import stat
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import tomllib

import replayring
from tests.support.processes import BIN, ROOT, output_of

pytestmark = pytest.mark.timeout(1200)
OUTSIDE = {"PYTHONPATH": None, "REPLAYRING_DAEMON": None}
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
UNIT = Path("lib/systemd/system/replayring.service")
# `./run` sets both. `./run check-long wheel` asks for conda-forge's on any system.
LIBRARIES = os.environ.get("REPLAYRING_LIBRARIES", "system")
CONDA = Path(os.environ["CMAKE_PREFIX_PATH"]) if LIBRARIES == "conda" else None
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
    output_of("./run", "package", "all", folder, env={"REPLAYRING_LIBRARIES": LIBRARIES})
    return lambda pattern: next(folder.glob(pattern))


@pytest.fixture
def deb_root(packages, tmp_path):
    """A throw-away root, into which dpkg has installed the .deb."""
    if CONDA:
        pytest.skip("a .deb is built only from the system's libraries")
    root = tmp_path / "root"
    (root / "var/lib/dpkg").mkdir(parents=True)
    # Its dependencies and the shell of its scripts are those of this machine, and not in that root.
    force = "--force-depends,not-root,bad-path,script-chrootless"
    dpkg = ["dpkg", f"--root={root}", f"--log={tmp_path}/log", force]
    output_of(*dpkg, "--install", packages("*.deb"))
    return root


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
    of_glibc = {"libc", "libm", "libdl", "libpthread", "libresolv", "librt"}
    of_gcc = {"libgcc_s"} if CONDA else {"libgcc_s", "libstdc++", "libatomic"}
    assert of_the_system <= of_glibc | of_gcc | {"libz"}
    if CONDA:
        check_on_the_oldest_glibc(wheel, package)


def check_on_the_oldest_glibc(wheel, package):
    assert "-manylinux_2_28_" in wheel.name
    assert "glibc 2.28" in (ROOT / "README.md").read_text()
    (glibc,) = CONDA.glob("*/sysroot/lib64")
    # The system's libz and libgcc_s may need its own glibc.
    loader = [glibc / "ld-2.28.so", "--library-path", f"{glibc}:{CONDA}/lib"]
    serve = [package / "bin/replayring", "serve", "--stop-with-stdin", "--listen", "127.0.0.1:0"]
    assert b"listening on" in subprocess.check_output([*loader, *serve], input=b"", env={})
    with zipfile.ZipFile(wheel) as files:
        assert [name for name in files.namelist() if bytes(CONDA) in files.read(name)] == []


def test_the_pure_wheel_works_with_the_oldest_and_with_the_daemon_of_the_deb(
    packages, tmp_path, request
):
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

    run_main_job(programs, BIN if CONDA else request.getfixturevalue("deb_root") / "usr/bin")


@pytest.mark.parametrize("with_examples", [False, True])
def test_the_unit_serves_its_configuration_and_the_examples_in_it(deb_root, with_examples):
    """The test stands in for systemd, and makes only the folders that the unit asks for."""
    unit = dict(re.findall(r"^(\w+)=(.*)", (deb_root / UNIT).read_text(), re.MULTILINE))
    assert int(unit["LimitNOFILE"]) >= 65536
    name, secrets = unit["LoadCredential"].split(":/")
    assert (deb_root / secrets).stat().st_mode & 0o777 == 0o700
    credentials = deb_root / "run/credentials" / UNIT.name
    credentials.mkdir(parents=True)
    (credentials / f"{name}_tokens").write_text("admin secret\n")
    (deb_root / "run" / unit["RuntimeDirectory"]).mkdir()
    (deb_root / "var/lib" / unit["StateDirectory"]).mkdir()

    config = deb_root / "etc/replayring/config.yaml"
    text = config.read_text()
    if with_examples:
        text = re.sub(r"(?m)^#(?=\w)", "", re.sub(r"(?m)^listen:.*", "", text))
    # Paths are made relative, since that of a socket must be short.
    config.write_text(re.sub(r"(?<=[ :])/", "", text).replace(":50151", ":0"))
    command = [*(word.lstrip("/") for word in unit["ExecStart"].split()), "--stop-with-stdin"]
    pipe, umask = subprocess.PIPE, int(unit["UMask"], 8)
    with subprocess.Popen(command, cwd=deb_root, umask=umask, stdin=pipe, stdout=pipe) as daemon:
        address = daemon.stdout.readline().decode().removeprefix("listening on ").strip()
        if with_examples:
            assert (deb_root / "run/replayring/socket").stat().st_mode & stat.S_IWOTH
            with pytest.raises(replayring.PermissionDenied):
                replayring.Client(address).list_tables()
        assert replayring.Client(address, "secret").list_tables() == []
        daemon.communicate()
    assert daemon.returncode == 0


def licences_of(library_or_header):
    """The licence files of the package that has a file, such as libssl.so.3 or CLI/CLI.hpp."""
    if not CONDA:
        header = Path("/usr/include", library_or_header)
        pattern = header if header.exists() else f"*/{library_or_header}"
        owners = output_of("dpkg-query", "--search", pattern).splitlines()
        return [Path("/usr/share/doc", line.split(":")[0], "copyright") for line in owners]
    if library_or_header.startswith("libownc++"):
        gpl = package_with("bin/ar") / "info/licenses/COPYING3"
        return [CONDA / "share/licenses/libstdc++/RUNTIME.LIBRARY.EXCEPTION", gpl]
    folder = package_with(f"lib/{library_or_header}", f"include/{library_or_header}")
    return [path for path in folder.glob("info/licenses/**/*") if path.is_file()]


def package_with(*files):
    records = (json.loads(path.read_text()) for path in CONDA.glob("conda-meta/*.json"))
    return next(Path(each["link"]["source"]) for each in records if {*files} & {*each["files"]})


def notices_and_libraries(packages):
    with zipfile.ZipFile(packages("*manylinux*.whl")) as wheel:
        (name,) = (name for name in wheel.namelist() if name.endswith("/THIRD-PARTY-NOTICES"))
        assert ".dist-info/licenses/" in name
        # auditwheel puts a hash into each library's name.
        libraries = re.findall(r"\.libs/(.+)-[0-9a-f]{8}(\.so.*)", "\n".join(wheel.namelist()))
        return wheel.read(name).decode(), libraries


def test_the_platform_wheel_has_the_notices_of_all_that_it_bundles(packages):
    notices, libraries = notices_and_libraries(packages)
    assert {"libgrpc", "libssl"} <= {library for library, _ in libraries}
    sources = "".join(path.read_text() for path in (ROOT / "server").rglob("*.[ch]*"))
    included = set(re.findall(r'#include [<"](.*)[>"]', sources))
    headers = {name for name in included if Path(CONDA or "/usr", "include", name).is_file()}
    # No library stands for these, which are headers alone.
    assert {"CLI/CLI.hpp", "nlohmann/json.hpp"} <= headers

    for file in [*map("".join, libraries), *headers]:
        licences = licences_of(file)
        assert licences, file
        assert [path for path in licences if path.read_text() not in notices] == []
    # These are inside the libraries of others.
    assert "Sergey Lyubka" in notices
    assert "WIDE Project" in notices
    if CONDA:
        assert "Yibo Cai" in notices
    else:
        assert Path("/usr/share/common-licenses/Apache-2.0").read_text() in notices


def test_the_deb_has_the_same_notices(packages, deb_root):
    notices, _ = notices_and_libraries(packages)
    assert (deb_root / "usr/share/doc/replayring/copyright").read_text() == notices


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
    run_main_job(pip_install(tmp_path, git_url, REPLAYRING_CLIENT_ONLY="1", **hidden), BIN)
    needed = re.search(
        r"\nbuild_packages=\((.*?)\)", (ROOT / "scripts/packages.sh").read_text(), re.DOTALL
    )[1]
    named = PROJECT["tool"]["scikit-build"]["messages"]["after-failure"].split()
    assert set(needed.split()) - set(named) == {"ccache", "cmake", "ninja-build"}


def test_the_installed_cpp_client_is_found_and_shows_no_grpc(server, client, tmp_path):
    output_of(
        "cmake", "--install", "build", "--component", "client", "--prefix", tmp_path / "prefix"
    )
    shutil.copy(ROOT / "client/cpp/examples/quickstart.cc", tmp_path / "simulator.cc")
    manual = (ROOT / "docs/protocol.md").read_text()
    project = re.search(r"```cmake\n(.*?)```", manual, re.DOTALL)[1]
    (tmp_path / "CMakeLists.txt").write_text(project)
    output_of(
        "cmake", "-B", "out", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={tmp_path}/prefix", cwd=tmp_path
    )
    output_of("ninja", cwd=tmp_path / "out")
    assert output_of(tmp_path / "out/simulator", server.address).split()[::2] == list("012345")
    deps = ["ninja", "-t", "deps", "CMakeFiles/simulator.dir/simulator.cc.o"]
    included = output_of(*deps, cwd=tmp_path / "out").replace(str(tmp_path), "")
    assert "replayring/tensor/tensordict.h" in included
    assert "grpc" not in included
    assert str(ROOT) not in included
