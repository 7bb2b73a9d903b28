"""The report is read as a browser would read it: as elements and text."""

import base64
import io
import re
from html.parser import HTMLParser

import ml_dtypes
import numpy as np
import pytest
from PIL import Image

from replayring import InvalidArgument
from replayring._datasets._reading import TableReader
from tests.support.records import episodes, write

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.text, self.tags, self.attributes, self.images = "", set(), set(), []
        # Its style must need no network either.
        assert not re.search(r"url\(|@import", source)
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)
        self.text += "|" * (tag == "td")
        for name, value in attributes:
            if name == "src":
                png = base64.b64decode(value.removeprefix("data:image/png;base64,"), validate=True)
                self.images.append(np.array(Image.open(io.BytesIO(png))))
            elif name in ("d", "points", "x", "y"):
                assert not re.search("nan|inf", value)

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def report(tmp_path):
    def read(table, **options):
        return Page(table.report(tmp_path / "new/report.html", **options).read_text("utf-8"))

    return read


def test_an_empty_table_says_so(make_table, report):
    table = make_table()
    assert "no records yet" in report(table).text
    write(table, episodes(2)).clear()
    assert "It has no records." in report(table).text


@pytest.mark.parametrize("piece_bytes", [1, 1 << 20])
def test_only_whole_episodes_count(make_anywhere, report, monkeypatch, piece_bytes):
    monkeypatch.setattr("replayring._datasets._index.PIECE_BYTES", piece_bytes)
    table = make_anywhere(10)
    write(table, episodes(4, 2, 6) | {"reward": np.full(12, 0.5)}, "evicted")
    unfinished = episodes(1, 3) | {"reward": np.full(4, -2.0)}
    unfinished["next"]["done"][-1] = False
    write(table, unfinished, "gap")
    write(table, episodes(3) | {"reward": np.ones(3)}, "gap")
    text = report(table).text
    assert "All 17 records were read" in text
    assert "Return mean 1.25, from -2 to 3" in text
    assert "Length mean 3, from 1 to 6" in text
    assert "Return mean 15.75," in report(table, reward_key="value").text
    with pytest.raises(InvalidArgument, match="not in the schema"):
        report(table, reward_key="absent")


def test_a_queue_is_shown_and_not_consumed(make_anywhere, report):
    queue = {"episodes": True, "fallback": "none", "lease": 30, "traj_key": "group"}
    table = make_anywhere(**queue)
    table.view("train", after="default", **queue)
    write(table, {"group": [1, 1, 2, 3, 3, 3, 4]})
    table.sample(1).ack()
    before = table.stats()
    text = report(table).text
    assert table.stats() == before
    assert "Length mean 2, from 1 to 3" in text
    assert re.search(r"\|train\|.*after='default'", text)
    assert "awaited" in text
    assert table.sample(2).lengths.tolist() == [1, 3]


def test_odd_numbers_are_counted_and_found(make_table, report):
    grid = np.ones((4, 2, 3), np.float16)
    grid[2, 1, 0] = grid[3, 0, 0] = np.nan
    grid[1, 0, 2] = -np.inf
    records = episodes(1, 1, 1, 1) | {
        "grid": grid,
        "reward": np.array([1.7e308, -1.7e308, 1.7e308, np.nan]),
        "never": np.full(4, np.nan, ml_dtypes.bfloat16),
        "wave": np.array([3 + 4j, 0, 0, 0]),
        "wide": np.array([0, 2**64 - 1, 0, 0], np.uint64),
        "none": np.zeros((4, 0)),
        "logp": [[1.0], [], [2.0, 3.0, np.inf], []],
    }
    text = report(write(make_table(ragged=["logp"]), records)).text
    for part in (
        "2 NaN in grid, first in stream env at position 2, index [1, 0]",
        "1 infinite in grid, first in stream env at position 1, index [0, 2]",
        "1 infinite in logp, first in stream env at position 2, index [2]",
        "|1|2|3||0|1|4||rows in a record|0|1|3|",
        "|never|bfloat16||||no finite values|4|0|4",
        "|reward|float64|-1.7e+308|5.667e+307|1.7e+308|",
        "magnitude|0|1.25|5|",
        "|18,446,744,073,709,551,615|",
        "1 not finite",
    ):
        assert part in text


def test_names_and_texts_stay_text(client, report):
    evil = "</title></style>\"'><script>alert(1)</script><img src=//x onerror=f()>&lt;{0}"
    table = client.create_table(evil, stream_capacity=9, json=["doc"], next_of={evil + "2": evil})
    table.view(evil, slice_len=1, end_key=("flags", evil))
    image = np.full((1, 16, 16), np.nan)
    records = {evil: image, evil + "2": image, "flags": {evil: [True]}, "doc": [{evil: "\ud800"}]}
    write(table, records | {"say": [evil + "\u202e\0"], "raw": [b"\xff<b>"]}, evil)
    page = report(table)
    for place in (
        "NaN in {0}, first in stream {0} at",
        "flags{0}|",
        "|{0}|slice_len",
        "{0}\\u202e",
    ):
        assert place.format(evil) in page.text
    assert page.text.startswith(f"\n{evil}")
    assert len(page.images) == 1
    assert not page.tags & {"script", "link", "a", "iframe"}
    assert not page.attributes & {"onerror", "href"}


COLOUR = np.random.default_rng(0).integers(256, size=(20, 24, 3), dtype=np.uint8)
COLOUR[0, 0], COLOUR[0, 1] = 0, 255
GREY, OLDER = COLOUR[..., :1], COLOUR[::-1]
FIRST = COLOUR.transpose(2, 0, 1)


@pytest.mark.parametrize(
    ("value", "shown", "options"),
    [
        (COLOUR, COLOUR, {}),
        (FIRST, COLOUR, {}),
        (FIRST / 255 - 0.5, COLOUR, {}),
        (GREY[..., 0], GREY, {}),
        (np.dstack([COLOUR, GREY | 255]), COLOUR, {}),
        (np.dstack([OLDER, GREY]), GREY, {}),
        (np.dstack([OLDER, GREY]).transpose(2, 0, 1), GREY, {}),
        (np.dstack([OLDER, OLDER, COLOUR]), COLOUR, {}),
        (np.stack([OLDER, COLOUR]), COLOUR, {}),
        (np.stack([FIRST // 2, FIRST]), COLOUR, {}),
        (FIRST[::-1], GREY, {"frame_stack": {"obs": 3}, "compression": {"obs": "lz4"}}),
    ],
)
def test_frames_are_the_newest_of_the_best_episode(make_table, report, value, shown, options):
    frames = np.stack([value * 0, value, value, value * 0])
    records = episodes(1, 2, 1) | {"obs": frames, "next_obs": frames, "reward": [0, 1, 1, 1]}
    page = report(write(make_table(**options), records))
    assert "highest return, 2: stream env, positions 1 to 2" in page.text
    assert np.array_equal(page.images, np.broadcast_to(shown, (2, 20, 24, 3)))


@pytest.mark.parametrize("text", ["", "x" * 100])
def test_a_large_table_is_sampled(make_anywhere, report, monkeypatch, text):
    table, sizes, read = make_anywhere(50_000), [], TableReader._read
    for stream in "abcd":
        records = episodes(*[10] * 5000) | {"text": np.full(50_000, text, object)}
        records["value"][-1] = 10**6 * (stream == "d")
        write(table, records, stream)
    monkeypatch.setattr(TableReader, "_read", lambda *a: sizes.append(len(r := read(*a))) or r)
    text = report(table, max_bytes=100_000).text
    assert "This is a sample. Of 200,000 records" in text
    assert 50_000 < sum(sizes) < 150_000
    assert "Length mean 10, from 10 to 10" in text
    assert "|1,000,000|" in text


def test_many_streams_take_few_calls(make_table, report, monkeypatch):
    monkeypatch.setattr("replayring._datasets._report.survey._MOST_STREAMS", 64)
    table = make_table()
    with table.vector_writer([f"env{n}" for n in range(640)]) as writer:
        writer.append({"value": np.arange(640)})
    text = report(table).text
    assert "Of 640 records, 64 were read" in text
    assert "The first 24 of 640" in text
