"""The Go client's own tests, and languages that have only stock stubs."""

import base64
import re
import shutil

import pytest

from tests.support.processes import BIN, ROOT, needs, output_of

needs_go = needs(BIN / "go_peer")
OBSERVATIONS = [i / 2 for i in range(12)]


def numbers_in(text):
    return [float(number) for number in re.findall(r"(?<!\S)[\d.]+(?!\S)", text)]


@needs_go
def test_the_go_client_under_the_race_detector():
    assert re.search(
        r"^ok\s+replayring\s",
        output_of("go", "test", "-race", "-count=1", ".", cwd=ROOT / "client/go"),
        re.MULTILINE,
    )


@needs_go
def test_the_go_quickstart(server, client):
    assert numbers_in(output_of(BIN / "quickstart", server.address).strip("[]\n"))[::2] == list(
        range(6)
    )


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    tmp_path = tmp_path_factory.mktemp("stock")
    shutil.copytree(ROOT / "proto", tmp_path / "proto")
    return shutil.copytree(ROOT / "examples", tmp_path / "examples")


@pytest.fixture(params=["one daemon", "gateway"])
def target(request, start_shards, start_gateway):
    """The address for a program, and a client that looks at the daemons themselves."""
    cluster = start_shards(1 if request.param == "one daemon" else 3)
    address = cluster.listed[0]
    with cluster.client() as client:
        yield address if request.param == "one daemon" else start_gateway(address).address, client


@pytest.fixture(scope="module")
def node(examples):
    output_of("npm", "install", "--no-package-lock", "--no-audit", cwd=examples / "node")
    return lambda *arguments: output_of("node", *arguments, cwd=examples / "node")


@needs("npm")
def test_node_with_stock_stubs(target, node):
    address, client = target
    assert numbers_in(node("quickstart.js", address)) == OBSERVATIONS
    served = node("rollouts.js", address).splitlines()
    assert served == ["[[5,6,7],[],[8,9]] delivery 1", "finished true"]
    rollouts = client.table("rollouts")
    records = rollouts.read("generator-0")
    assert [records["tokens"][i].tolist() for i in range(3)] == [[5, 6, 7], [], [8, 9]]
    assert records["reward"].tolist() == [3, 0, 2]
    assert (rollouts.stats().finished, rollouts.stats().leased) == (1, 0)


@needs("mvn")
def test_java_with_stock_stubs(target, examples):
    address, client = target
    command = [
        "mvn",
        "--quiet",
        "--batch-mode",
        "compile",
        "exec:java",
        f"-Dexec.args={address}",
    ]
    # Debian's Maven resets the colour, even in batch mode.
    output = output_of(*command, cwd=examples / "java").replace("\x1b[0m", "")
    assert numbers_in(output) == OBSERVATIONS
    assert client.table("quickstart").stats().fresh_served == 2


@needs("grpcurl")
def test_the_grpcurl_walk_through(target):
    script = re.search(r"```sh\n(.*?)```", (ROOT / "docs/protocol.md").read_text(), re.DOTALL)[1]
    output = output_of("bash", "-ec", script.replace("127.0.0.1:50151", target[0]))
    sampled = base64.b64decode(re.search(r'"data": "(.*)"', output)[1])
    assert len(sampled) == 2
    assert set(sampled) <= {1, 2, 3}
