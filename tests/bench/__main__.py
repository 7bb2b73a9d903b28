"""Measures replayring and its peers side by side. Run it while nothing else does."""

import argparse
import importlib
import sys
import time
import traceback
from pathlib import Path

import replayring
from tests.bench.chart import save_chart
from tests.bench.groups import GROUPS, LONG, USUAL
from tests.bench.report import Report, marker, paste
from tests.bench.workloads import WORKLOADS


def _parse():
    parser = argparse.ArgumentParser(prog="./run bench", description=__doc__)
    groups = f"by default: {' '.join(USUAL)}. Also: {' '.join(LONG)}, or long for those"
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=groups)
    parser.add_argument(
        "--only", nargs="+", choices=WORKLOADS, help="the measurements that take these workloads"
    )
    parser.add_argument("--chart", metavar="FILE", help="draw the overview")
    parser.add_argument("--page", metavar="FILE", type=Path, help="replace its marked tables")
    arguments = parser.parse_args()
    names = [name for word in arguments.groups for name in (LONG if word == "long" else [word])]
    if unknown := set(names) - GROUPS.keys():
        parser.error(f"there is no group {min(unknown)}")
    arguments.plan = list(_plan(names or USUAL, arguments.only))
    if not arguments.plan:
        parser.error("those groups do not take those workloads")
    return arguments


def _plan(groups, only):
    for group in groups:
        for name, workloads in GROUPS[group].items():
            wanted = [workload for workload in workloads if not only or workload.name in only]
            if wanted or not only:
                yield group, name, [wanted] if workloads else []


def _measure(report, name, extra):
    module, function = name.split(".")
    measure = getattr(importlib.import_module(f"{__package__}.{module}"), function)
    with (
        replayring.LocalServer() as server,
        replayring.Client(server.address, shared_memory=False) as client,
    ):
        measure(report, server, client, *extra)


def main():
    arguments, report, failed = _parse(), Report(), []
    try:
        for report.group, name, extra in arguments.plan:
            started = time.monotonic()
            try:
                _measure(report, name, extra)
            except Exception:
                # One failure should not cost the rest of a long run.
                traceback.print_exc()
                failed.append(name)
            print(f"{name}: {time.monotonic() - started:.0f} s", file=sys.stderr)
    finally:
        for name, table in report.tables().items():
            print(marker(name), table, sep="\n")
    print(f"{report.misses} targets missed.")
    if arguments.chart and report.batch_seconds:
        save_chart(report, arguments.chart)
    if arguments.page:
        arguments.page.write_text(paste(report.tables(), arguments.page.read_text()))
    if failed:
        sys.exit(f"These failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
