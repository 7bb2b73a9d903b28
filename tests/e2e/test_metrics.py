"""The metrics of a live daemon, and the dashboard and alerts that read them."""

import json
import re
import shutil
import subprocess
import time

import pytest
import yaml

import replayring
from tests.support.monitoring import figures, scrape, stuck_queue
from tests.support.processes import ROOT, announced, eventually
from tests.support.records import steps, write

MONITORING = ROOT / "deploy/monitoring"
NAME = 'a "table"\n\\ 日本'
VIEW = 'a "view"}\n\\ é'


def promtool(*arguments, text=None):
    if shutil.which("promtool") is None:
        pytest.skip("promtool is missing")
    result = subprocess.run(["promtool", *arguments], input=text, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.fixture
def busy(tmp_path):
    flags = (
        "--metrics-listen",
        "127.0.0.1:0",
        "--data-dir",
        str(tmp_path),
        "--memory-limit",
        "1GB",
    )
    with replayring.LocalServer(*flags) as server:
        client = replayring.Client(server.address)
        table = client.create_table(NAME, stream_capacity=8, slice_len=4, samples_per_insert=3)
        with pytest.raises(replayring.Timeout):
            table.sample(1, timeout=0.4)
        write(table, steps(20))
        time.sleep(0.35)
        table.sample(5)
        table.view(VIEW, fallback="epoch").sample(3)
        yield announced(server, "metrics"), table


def test_the_figures_are_those_of_the_table(busy):
    address, table = busy
    found = figures(address)
    for key, value in {
        ("table_records", NAME): 8,
        ("table_capacity_records", NAME): 8,
        ("table_inserted_records_total", NAME): 20,
        ("table_sampled_records_total", NAME): 20,
        ("table_replay_ratio", NAME): 1,
        ("table_target_replay_ratio", NAME): 3,
        ("table_slices_total", NAME, "fresh"): 2,
        ("table_slices_total", NAME, "fallback"): 3,
        ("table_dropped_windows_total", NAME): 3,
        ("table_wait_seconds_total", NAME, "writer"): 0,
        ("table_sampled_age_seconds_bucket", NAME, "0.3"): 0,
        ("table_sampled_age_seconds_bucket", NAME, "100"): 5,
        ("calls_total", "Sample", "OK"): 2,
        ("calls_total", "Sample", "TIMEOUT"): 1,
        ("call_duration_seconds_count", "Sample"): 3,
        ("memory_limit_bytes",): 1e9,
        ("durability_lag_seconds",): 0,
        ("ready",): 1,
    }.items():
        assert found[key] == value, key
    assert found["table_wait_seconds_total", NAME, "sampler"] > 0.2
    with table.writer("env") as writer:
        eventually(
            lambda: writer.extend(steps(1)) or figures(address)["durability_lag_seconds",] > 0
        )


def test_each_view_has_series_of_its_own_and_a_table_keeps_one_of_each(busy):
    address, table = busy
    queue = table.view("queue", slice_len=2, fallback="none")
    queue.sample(1)
    with pytest.raises(replayring.Timeout):
        queue.sample(4, timeout=0.3)
    table.view("paced", samples_per_insert=7)
    found = figures(address)
    for (name, *labels), value in {
        ("sampled_records_total", "default"): 20,
        ("sampled_records_total", VIEW): 3,
        ("sampled_records_total", "queue"): 2,
        ("replay_ratio", "default"): 1,
        ("target_replay_ratio", "default"): 3,
        ("target_replay_ratio", "paced"): 7,
        ("target_replay_ratio", "queue"): None,
        ("slices_total", "queue", "fresh"): 1,
        ("slices_total", VIEW, "fallback"): 3,
        ("queued_windows", "queue"): 3,
        ("dropped_windows_total", "default"): 3,
        ("dropped_windows_total", "queue"): 0,
        ("waiting_samplers", "queue"): 0,
        ("wait_seconds_total", VIEW): 0,
        ("epoch", VIEW): 1,
        ("epoch_left", VIEW): 5,
        ("epoch", "queue"): None,
        ("sampled_age_seconds_count", "default"): 5,
        ("sampled_age_seconds_count", VIEW): 3,
    }.items():
        assert found.get((f"view_{name}", NAME, *labels)) == value, (name, labels)
    assert found["view_wait_seconds_total", NAME, "queue"] > 0.2
    assert [value for key, value in found.items() if key[0] == "table_sampled_records_total"] == [
        20
    ]


def test_a_queue_has_a_series_for_each_fate_of_its_units(busy):
    address, table = busy
    with stuck_queue(table.client):
        found = figures(address)
    for name, value in {
        "leased_units": 1,
        "finished_units_total": 2,
        "given_up_units_total": 3,
        "stale_units_total": 4,
        "redelivered_units_total": 5,
        "queued_windows": 10,
        "blocked_writers": 1,
    }.items():
        assert found[f"view_{name}", "rollouts", "train"] == value, name
    assert found["view_awaited_units", "rollouts", "audit"] == 11
    assert found["view_blocked_writers", "rollouts", "audit"] == 0
    assert ("view_leased_units", "rollouts", "default") not in found


def test_labels_do_not_grow_with_streams_errors_or_dropped_tables_and_views(busy):
    address, table = busy

    def churn(round_):
        other = table.client.create_table(f"other-{round_}", stream_capacity=1)
        write(table, steps(1), f"stream-{round_}")
        table.view(f"view-{round_}", slice_len=2)
        figures(address)
        table.drop_view(f"view-{round_}")
        table.client.drop_table(other.name)
        with pytest.raises(replayring.NotFound):
            other.stats()
        return figures(address).keys()

    assert churn(0) == churn(1)


def expressions():
    panels = json.loads((MONITORING / "dashboard.json").read_text())["panels"]
    rules = yaml.safe_load((MONITORING / "alerts.yaml").read_text())["groups"][0]["rules"]
    return [target["expr"] for panel in panels for target in panel["targets"]], [
        r["expr"] for r in rules
    ]


def test_the_dashboard_the_alerts_and_the_docs_name_live_metrics(busy):
    busy[1].view("queue", slice_len=1, fallback="none", lease=60)
    exposed = scrape(busy[0])
    live = set(re.findall(r"^replayring_\w+", exposed, re.MULTILINE))
    for queries in expressions():
        named = set(re.findall(r"replayring_\w+", " ".join(queries)))
        assert named
        assert named <= live
    families = set(re.findall(r"^# TYPE replayring_(\w+)", exposed, re.MULTILINE))
    assert families <= set(re.findall(r"`(\w+)", (ROOT / "docs/configuration.md").read_text()))
    promtool("check", "metrics", text=exposed)


def test_promtool_accepts_the_queries_and_the_alerts_fire(tmp_path):
    queries = [query.replace("$__rate_interval", "1m") for query in expressions()[0]]
    rules = [{"record": f"panel_{number}", "expr": query} for number, query in enumerate(queries)]
    (tmp_path / "panels.yaml").write_text(
        yaml.dump({"groups": [{"name": "panels", "rules": rules}]})
    )
    promtool("check", "rules", tmp_path / "panels.yaml", MONITORING / "alerts.yaml")
    promtool("test", "rules", ROOT / "tests/e2e/alerts_test.yaml")


def test_the_dashboard_divides_what_each_view_serves_by_what_its_table_gets(tmp_path):
    (query,) = (query for query in expressions()[0] if "group_left" in query)
    rises = {
        'table_inserted_records_total{table="t",instance="a"}': 10,
        'table_inserted_records_total{table="t",instance="b"}': 10,
        'view_sampled_records_total{table="t",view="default",instance="a"}': 20,
        'view_sampled_records_total{table="t",view="ppo",instance="a"}': 40,
        'view_sampled_records_total{table="t",view="ppo",instance="b"}': 40,
    }
    check = {
        "expr": re.sub(r"\$\w+", ".*", query.replace("$__rate_interval", "2m")),
        "eval_time": "5m",
        "exp_samples": [
            {"labels": '{table="t",view="default"}', "value": 1},
            {"labels": '{table="t",view="ppo"}', "value": 4},
        ],
    }
    series = [
        {"series": f"replayring_{name}", "values": f"0+{rise}x9"} for name, rise in rises.items()
    ]
    test = {"interval": "1m", "input_series": series, "promql_expr_test": [check]}
    (tmp_path / "test.yaml").write_text(yaml.dump({"tests": [test]}))
    promtool("test", "rules", tmp_path / "test.yaml")


def test_metrics_on_ipv6_are_served_or_the_cause_is_named():
    try:
        with replayring.LocalServer("--metrics-listen", "[::1]:0") as server:
            assert figures(announced(server, "metrics"))["ready",] == 1
    except replayring.Unavailable as error:
        # The second is for a machine without IPv6.
        assert re.search("CivetWeb, has no IPv6|Cannot assign requested", str(error))  # noqa: PT017
