"""Prints the licence notices of the conda-forge packages that own the files on its input.

usage: conda_notices.py ENVIRONMENT
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

Package = dict[str, Any]
PREAMBLE = """\
The replayring daemon is built with these packages of conda-forge. The code of some is compiled into
it, and the platform wheel bundles the libraries of others. Each one's recipe, in the feedstock that
is named below, leads to its source. The bundled libownc++ is GCC's libstdc++: replayring's
scripts/private_runtime.py renames it and its symbol versions, and changes none of its code."""


def print_section(title: str, text: str) -> None:
    print(f"\n======== {title} ========\n\n{text}")


def information(package: Package) -> Path:
    return Path(package["link"]["source"], "info")


def notices_of(package: Package, environment: Path) -> list[str]:
    files = [path for path in sorted(information(package).glob("licenses/**/*")) if path.is_file()]
    if "GCC-exception" in package["license"]:
        files.append(environment / "share/licenses/gcc/RUNTIME.LIBRARY.EXCEPTION")
    if not files:
        sys.exit(f"there is no licence in {information(package)}")
    return [path.read_text(errors="replace") for path in files]


def main(environment: Path, files: list[str]) -> None:
    records = [json.loads(path.read_text()) for path in environment.glob("conda-meta/*.json")]
    packages = {package["name"]: package for package in records}
    owners = {
        os.path.realpath(environment / file): package["name"]
        for package in records
        for file in package["files"]
        if not (environment / file).is_symlink()
    }
    print(PREAMBLE)
    # A file from no package has no notice, and is a KeyError.
    for name in sorted({owners[os.path.realpath(file)] for file in files}):
        package = packages[name]
        about = json.loads((information(package) / "about.json").read_text())
        feedstock = about.get("extra", {}).get("feedstock-name", name)
        origin = f"{package['license']}, from conda-forge/{feedstock}-feedstock"
        title = f"{name} {package['version']} {package['build']}"
        print_section(title, "\n\n".join([origin, *notices_of(package, environment)]))

    # What the packages contain or refer to, and leave out of their own notices.
    civetweb = (environment / "include/prometheus/civetweb.h").read_text()
    print_section("CivetWeb, in prometheus-cpp", civetweb[: civetweb.index("*/") + 2])
    protobuf = subprocess.check_output([environment / "bin/protoc", "--notices"], text=True)
    print_section("utf8_range and others, in libprotobuf", protobuf)
    # No package has this notice, but glibc's has the same terms, for other code of that project.
    (glibc,) = environment.glob("*/sysroot/usr/share/licenses/glibc/LICENSES")
    (terms,) = re.findall(r"WIDE Project.*?SUCH DAMAGE\.", glibc.read_text(), re.DOTALL)
    print_section(
        "address_sorting, in libgrpc", f"Copyright (C) 1995, 1996, 1997, and 1998 {terms}"
    )
    for title, file in (("GPL-3.0", "COPYING3"), ("LGPL-2.0", "COPYING.LIB")):
        print_section(title, (information(packages["binutils"]) / "licenses" / file).read_text())


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.stdin.read().splitlines())
