"""An upgrade after a clean stop keeps leases, handles and seeded draws too."""

import numpy as np
import pytest

from tests.formats.folders import CONFIGURATION, STOPPED_FOLDERS, opened
from tests.support.queues import counts
from tests.support.views import firsts


def test_there_is_such_a_folder():
    assert STOPPED_FOLDERS[0].name == "format-2-stopped"


@pytest.mark.parametrize("folder", STOPPED_FOLDERS, ids=lambda folder: folder.name)
def test_everything_goes_on_where_it_was(folder, tmp_path):
    (tmp_path / "replayring.yaml").write_text(CONFIGURATION)
    with opened(folder, tmp_path, "--config", str(tmp_path / "replayring.yaml")) as client:
        # The file has not changed, so it does not undo the alteration.
        assert client.table("configured").options["stream_capacity"] == 20
        assert [shard.draining for shard in client.shards()] == [True]
        notes, queue = client.fetch("notes")[1], client.table("queue")
        assert counts(queue) == {"finished": 2, "leased": 2, "fresh_queued": 2196}
        assert queue.ack(notes["finished"] + notes["open"])
        assert (firsts(queue.sample(2)), queue.stats().finished) == ([4, 5], 4)

        seeded = client.table("seeded")
        assert firsts(seeded.sample(8)) == [34, 10, 28, 46, 15, 22, 42, 39]
        handles = notes["handles"].view(seeded.handles("env").dtype)
        assert seeded.update(handles, {"value": [-1] * 3}).updated.all()
        assert np.flatnonzero(seeded.read("env")["value"] == -1).tolist() == [1, 4, 33]
