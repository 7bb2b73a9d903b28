"""Each release's example programs run on today's clients."""

import re
from concurrent.futures import ThreadPoolExecutor

from tests.releases.running import python_output
from tests.support.processes import BIN, IS_LONG, ROOT, needs, output_of

# Each command, and what it prints.
PYTHON_EXAMPLES = {
    "demo.py --seconds 1 --shards 2 --actors 1": r"in [1-9][\d,]* fresh and",
    "dreamer_replay.py": r"went from 0\.[1-9]\d* to 0\.0[0-2]",
    "impala_queue.py": r"^120 unrolls learned from, 0 dropped",
    "sac_replay.py": r"-\d\S* online, -\d\S* in the demonstrations",
}
if IS_LONG:
    # Each of its three processes imports torch.
    PYTHON_EXAMPLES["cartpole_dqn.py --updates 20"] = r"mean return \d\S* after 0 updates"


def test_the_python_examples(release):
    def run(command):
        folder = release / "client/python/examples"
        return python_output(*command.split(), client_of=ROOT, cwd=folder)

    with ThreadPoolExecutor(2) as pool:
        outputs = pool.map(run, PYTHON_EXAMPLES)
    for pattern, output in zip(PYTHON_EXAMPLES.values(), outputs, strict=True):
        assert re.search(pattern, output)


@needs(BIN / "go_peer")
def test_the_go_quickstart(release, server, client):
    program = release / "client/go/examples/quickstart/main.go"
    output = output_of("go", "run", program, server.address, cwd=ROOT / "client/go")
    assert output.strip("[]\n").split()[::2] == list("012345")


def installed_headers(release):
    """The one that users are told to include, and all that it leads to."""
    found, pending = set(), ["client/cpp/include/replayring/client.h"]
    while pending:
        for path in re.findall(r'#include "(.*)"', (release / pending.pop()).read_text()):
            if path.startswith("replayring/v1/"):
                found.add(path)
            elif (release / path).exists() and f"replayring/{path}" not in found:
                found.add(f"replayring/{path}")
                pending.append(path)
    return sorted(found)


def test_the_cpp_quickstart_and_the_path_of_every_header(release, server, client, tmp_path):
    prefix = tmp_path / "prefix"
    output_of("cmake", "--install", "build", "--component", "client", "--prefix", prefix)
    headers = installed_headers(release)
    assert "replayring/tensor/tensordict.h" in headers
    assert [path for path in headers if not (prefix / "include" / path).exists()] == []

    program = (release / "client/cpp/examples/quickstart.cc").read_text()
    # At the end, where they cannot make up for something that the program's own header has lost.
    includes = "".join(f"#include <{path}>\n" for path in headers)
    (tmp_path / "simulator.cc").write_text(program + includes)
    manual = "".join(page.read_text() for page in release.glob("docs/*.md"))
    [project] = re.findall(r"```cmake\n(.*?)```", manual, re.DOTALL)
    (tmp_path / "CMakeLists.txt").write_text(project)
    output_of("cmake", "-B", "out", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}", cwd=tmp_path)
    output_of("ninja", cwd=tmp_path / "out")
    assert output_of(tmp_path / "out/simulator", server.address).split()[::2] == list("012345")
