"""The Python snippets of the README and the docs run, and their links lead somewhere."""

import re

import numpy as np
import pytest

import replayring
from tests.support.processes import ROOT, cli
from tests.support.records import steps, write

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def snippets(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", list(filter(snippets, PAGES)), ids=lambda page: page.name)
def test_the_snippets_run(page, client, make_table, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    table = write(make_table(slice_len=2), steps(4) | {"belief": np.zeros((4, 3))})
    given = {
        "np": np,
        "replayring": replayring,
        "client": client,
        "table": table,
        "address": client.address,
    }
    for snippet in snippets(page):
        exec(snippet.replace("127.0.0.1:50151", client.address), given)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


def test_the_sample_files_are_read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, page in (("config", "configuration"), ("tokens", "security")):
        text = (ROOT / f"docs/{page}.md").read_text()
        (tmp_path / name).write_text(re.search(r"```(?:yaml|text)\n(.*?)```", text, re.DOTALL)[1])
    flags = ("--config", "config", "--token-file", "tokens", "--listen", "127.0.0.1:0")
    assert "listening on" in cli("serve", "--stop-with-stdin", *flags)
