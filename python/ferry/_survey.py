"""What decides which MPI this Python's mpi4py uses.

The `ferry` command holds a copy of this file and runs it in any Python, so it must stand alone.
"""

from __future__ import annotations

import importlib.util
import os
import site
import sys
from pathlib import Path


def modules() -> list[Path]:
    spec = importlib.util.find_spec("mpi4py")
    folders = (spec.submodule_search_locations or []) if spec else []
    return sorted(file for folder in folders for file in Path(folder).glob("MPI.*so"))


def places() -> list[str]:
    """The files and folders that a wheel of mpi4py tries before it asks the loader."""
    named = os.environ.get("MPI4PY_LIBMPI")
    if named:
        return [os.path.expanduser(os.path.expandvars(entry)) for entry in named.split(os.pathsep)]
    prefixes = [sys.exec_prefix] if sys.exec_prefix != sys.base_exec_prefix else []
    if site.ENABLE_USER_SITE:
        prefixes.append(site.getuserbase())
    if sys.base_exec_prefix in site.PREFIXES:
        prefixes.append(sys.base_exec_prefix)
    return [os.path.join(prefix, "lib") for prefix in prefixes if prefix != "/usr"]


def survey() -> list[str]:
    """Lines of "module FILE", "place FILE_OR_FOLDER" and, if the user has chosen one, "abi NAME"."""
    found = modules()
    lines = [f"module {file}" for file in found] + [f"place {place}" for place in places()]
    abi = "".join(filter(str.isalpha, os.environ.get("MPI4PY_MPIABI", ""))).lower()
    if abi and len(found) > 1:
        lines.append("abi " + {"impi": "mpich", "mpiabi": "standard"}.get(abi, abi))
    return lines


if __name__ == "__main__":
    print(*survey(), sep="\n")
