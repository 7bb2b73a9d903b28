import subprocess

import pytest

from tests.support.processes import ROOT, output_of

RELEASES = {
    "0.1.0": "fb2d32faa28ce49d6cbe47bbb17ead7b7953d3d0",
}


@pytest.fixture(scope="session", params=RELEASES)
def release(request, tmp_path_factory):
    """A folder with the source of a release."""
    commit = RELEASES[request.param]
    is_here = subprocess.run(["git", "cat-file", "-e", commit], cwd=ROOT).returncode == 0
    if not is_here and output_of("git", "rev-parse", "--is-shallow-repository") == "true\n":
        pytest.skip(f"this shallow clone lacks release {request.param}: git fetch --unshallow")
    folder = tmp_path_factory.mktemp("release")
    output_of("git", "archive", "--output", folder / "source.tar", commit)
    output_of("tar", "--extract", "--file", "source.tar", cwd=folder)
    return folder
