"""Gives a daemon that was built from conda-forge a C++ runtime of its own, for auditwheel to add.

conda-forge's gRPC needs a newer libstdc++ than manylinux promises. auditwheel never adds a library
of that name, and counts the symbol versions GLIBCXX_* and CXXABI_* against the system wherever they
come from. So both get private names. The daemon is a process of its own, and meets no other copy.

usage: private_runtime.py ENVIRONMENT DAEMON FOLDER
"""

import re
import subprocess
import sys
from pathlib import Path


def made_private(elf: bytes, environment: bytes) -> bytes:
    """Each new name is as long as the old, so nothing in the file moves."""
    elf = elf.replace(b"\0libstdc++.so.6\0", b"\0libownc++.so.6\0")
    # A version's stored hash stays that of its old name, both where it is defined and where needed.
    elf = re.sub(rb"\0GLIBCXX_(?=\d[\d.]*\0)", b"\0OWN_CXX_", elf)
    elf = re.sub(rb"\0CXXABI_(?=\d[\d.]*\0)", b"\0OWNABI_", elf)
    # OpenSSL and gRPC look for settings, modules and certificates under the environment's path. On
    # another machine, anybody might own that.
    return elf.replace(environment, b"/usr".ljust(len(environment), b"/"))


def main(environment: str, daemon: Path, folder: Path) -> None:
    loaded = subprocess.check_output(["ldd", daemon], text=True)
    copies = {daemon: daemon}
    for name, path in re.findall(r"(\S+) => (.+) \(0x", loaded):
        if path.startswith(f"{environment}/"):
            copies[Path(path)] = folder / name.replace("libstdc++", "libownc++")
    folder.mkdir()
    for original, copy in copies.items():
        copy.write_bytes(made_private(original.read_bytes(), environment.encode()))
    subprocess.check_call(["patchelf", "--force-rpath", "--set-rpath", folder, daemon])


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]))
