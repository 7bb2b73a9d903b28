import subprocess

import pytest

from tests.support.processes import ROOT, output_of

RELEASES = {
    "0.1.0": "fb2d32faa28ce49d6cbe47bbb17ead7b7953d3d0",
}
FIRST, *LATER = RELEASES


def source_of(version, tmp_path_factory):
    commit = RELEASES[version]
    is_here = subprocess.run(["git", "cat-file", "-e", commit], cwd=ROOT).returncode == 0
    if not is_here and output_of("git", "rev-parse", "--is-shallow-repository") == "true\n":
        pytest.skip(f"this shallow clone lacks release {version}: git fetch --unshallow")
    folder = tmp_path_factory.mktemp("release")
    output_of("git", "archive", "--output", folder / "source.tar", commit)
    output_of("tar", "--extract", "--file", "source.tar", cwd=folder)
    return folder


@pytest.fixture(scope="session", params=RELEASES)
def release(request, tmp_path_factory):
    """A folder with the source of a release."""
    return source_of(request.param, tmp_path_factory)


@pytest.fixture(scope="session")
def first_release(tmp_path_factory):
    """The only one whose client knows no views, leases or ragged keys."""
    return source_of(FIRST, tmp_path_factory)


@pytest.fixture(scope="session", params=LATER or ["today"])
def later_release(request, tmp_path_factory):
    """Until there is one, this checkout stands in."""
    return source_of(request.param, tmp_path_factory) if LATER else ROOT
