"""The snippets of the README and the manual run, and references to the manual lead somewhere."""

import os
import re
import secrets
import subprocess

import hydra
import pytest
from omegaconf import OmegaConf
from tensordict import TensorDict

from tests.support.own_network import IN_OWN_NETWORK
from tests.support.processes import BIN, ROOT, output_of

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MANUALS_ADDRESS = "127.0.0.1:50151"


def snippets(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def commands(page):
    """The other shell snippets build or deploy, which tests/interop and tests/deploy do."""
    return [text for text in snippets(page, "sh") if re.search(r"^replayring ", text, re.MULTILINE)]


def for_each(pages):
    return pytest.mark.parametrize("page", list(pages), ids=lambda page: page.name)


@for_each(page for page in PAGES if snippets(page, "python"))
def test_the_python_snippets_run(page, client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    names = {}  # A reader has only what the page itself defines.
    for snippet in snippets(page, "python"):
        exec(snippet.replace(MANUALS_ADDRESS, client.address), names)


@for_each(filter(commands, PAGES))
def test_the_commands_run(page, tmp_path):
    # On a loopback address of its own, the page's ports are free.
    host = "127." + ".".join(str(2 + secrets.randbelow(250)) for _ in range(3))
    for configuration in snippets(page, "yaml")[:1]:
        (tmp_path / "replayring.yaml").write_text(configuration.replace("127.0.0.1", host))
    script = "".join(["trap 'kill $(jobs -p); wait' EXIT\n", *commands(page)])
    variables = {
        "PATH": f"{BIN}:{os.environ['PATH']}",
        "REPLAYRING_ADDRESS": f"{host}:50151",
        "REPLAYRING_LISTEN": f"{host}:50151",
        "REPLAYRING_TIMEOUT": "20",
    }
    printed = output_of(
        "bash", "-ec", script.replace("127.0.0.1", host), cwd=tmp_path, env=variables
    )
    assert f"listening on {host}:50151" in printed


def test_the_hydra_configuration_builds_a_remote_buffer(client):
    (text,) = snippets(ROOT / "docs/torchrl.md", "yaml")
    configuration = OmegaConf.create(text.replace(MANUALS_ADDRESS, client.address))
    buffer = hydra.utils.instantiate(configuration.replay_buffer)
    buffer.add(TensorDict({"value": 1}))
    assert len(buffer) == client.table("replay").stats().size == 1


def anchors(page):
    """As GitHub makes them. A comment in a snippet is no heading."""
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@for_each(PAGES)
def test_the_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchors(target).count(anchor) == 1, f"{path}#{anchor}"


def test_the_readmes_first_screen_runs_as_it_is_written():
    (program,) = snippets(PAGES[0], "python")
    script = './run serve & trap "kill $!; wait" EXIT; ./run python -c "$0; print(len(batch))"'
    output = output_of(*IN_OWN_NETWORK, "bash", "-ec", script, program.strip())
    assert output.splitlines() == [f"listening on {MANUALS_ADDRESS}", "16"]


def test_the_readme_lists_every_page():
    manual = PAGES[0].read_text().split("## Manual")[1]
    assert {ROOT / path for path in re.findall(r"docs/\w+\.md", manual)} == set(PAGES[1:])


def test_the_source_names_only_pages_that_exist():
    # tests/releases reads the pages of earlier releases.
    search = ["git", "grep", "-Iho", r"docs/[a-z_]*\.md", "--", ".", ":!tests/releases"]
    named = subprocess.check_output(search, cwd=ROOT, text=True).split()
    assert {ROOT / path for path in named} - set(PAGES) == set()
