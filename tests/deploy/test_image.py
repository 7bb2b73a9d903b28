import json
import shutil
from pathlib import Path

import replayring
from tests.deploy.containers import Container, image_root, sh, volume
from tests.support.processes import ROOT
from tests.support.records import slices_of, steps, write


def test_it_is_small():
    size = int(sh("du", "--summarize", "--bytes", image_root()).split()[0])
    print(f"the image has {size / 1e6:.0f} MB")
    assert size < 150e6


def test_it_does_not_start_open_to_all(capfd):
    with Container([]) as container:
        assert container.process.wait(20) == 1
    assert "--allow-insecure" in capfd.readouterr().err


def test_the_main_job_runs_as_compose_defines_it_and_survives_sigterm(tmp_path):
    shutil.copy(ROOT / "deploy/compose.yaml", tmp_path)
    (tmp_path / "tokens").write_text("learner secret\n")
    project = json.loads(
        sh("docker-compose", "--file", tmp_path / "compose.yaml", "config", "--format", "json")
    )
    service = project["services"]["replayring"]
    # An engine gives a new volume the owner that its folder has in the image.
    data = service["volumes"][0]["target"]
    mounts = {
        data: volume(tmp_path / "data", (image_root() / data.lstrip("/")).stat().st_uid),
        "/run/secrets/tokens": Path(project["secrets"]["tokens"]["file"]),
    }
    for expected in ([(0, 1, 2)], [(3, 4, 5)]):
        with Container(service["command"], service["environment"], mounts) as container:
            container.await_listening().exec(*service["healthcheck"]["test"][1:])
            status = container.exec("cat", "/proc/1/status")
            assert "Name:\treplayring" in status
            assert "Uid:\t10001" in status
            client = replayring.Client(f"{container.ip}:{service['ports'][0]['target']}", "secret")
            if not client.list_tables():
                write(client.create_table("t", stream_capacity=9, slice_len=3), steps(6))
            assert slices_of(client.table("t").sample(1)) == expected
            container.stop()
