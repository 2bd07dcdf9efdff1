"""Puts Ferry, and then mpi4py's MPI, in the global scope, where mpi4py's calls will find Ferry first."""

from __future__ import annotations

import ctypes
import os
import subprocess
import sys
from pathlib import Path

from . import _survey

TREE = Path(__file__).parent
COMMAND = TREE / "bin" / "ferry"
TOO_LATE = (
    "{}, so its calls would pass Ferry by. Put `import ferry` ahead of `from mpi4py import MPI` and of any "
    "package that loads MPI, or start the program with `ferry run python ...`."
)

process = ctypes.CDLL(None)  # looks names up in the global scope


def load() -> ctypes.CDLL:
    """Returns a library that has Ferry's functions. What `ferry run` has loaded is not loaded again."""
    has_ferry, has_mpi = hasattr(process, "ferry_counter"), hasattr(process, "PMPI_Init")
    if has_ferry and has_mpi:
        return process
    if "mpi4py.MPI" in sys.modules:
        raise ImportError(TOO_LATE.format("mpi4py.MPI was imported before ferry"))
    if has_mpi:
        raise ImportError(TOO_LATE.format("An MPI library was loaded before ferry"))

    files, switches = ask_command()
    for name, value in switches.items():
        os.environ.setdefault(name, value)
    # Loaded first but privately, this MPI is the one that Ferry's library gets if it names one.
    open_library(files["mpi"], os.RTLD_LOCAL)
    if not has_ferry:
        open_library(files["ferry"], os.RTLD_GLOBAL)
    open_library(files["mpi"], os.RTLD_GLOBAL)
    if "alias" in files:
        open_library(files["alias"], os.RTLD_LOCAL)
    return process


def ask_command() -> tuple[dict[str, str], dict[str, str]]:
    """The files and the variables that `ferry run` would choose. See tools/ferry/importing.hpp."""
    if not _survey.modules():
        raise ImportError("Ferry needs mpi4py: pip install mpi4py")
    try:
        done = subprocess.run([COMMAND, "--internal-import", *_survey.survey()], capture_output=True)
    except OSError as error:
        raise ImportError(f"Ferry is not installed properly: {error}") from error
    if done.returncode != 0:
        raise ImportError(os.fsdecode(done.stderr).strip())
    lines = [line.partition(" ")[::2] for line in os.fsdecode(done.stdout).splitlines()]
    files = {kind: rest for kind, rest in lines if kind != "set"}
    return files, dict(rest.partition("=")[::2] for kind, rest in lines if kind == "set")


def open_library(path: str, scope: int) -> None:
    """Binds lazily, which ctypes.CDLL never does: Ferry comes into scope before the MPI that it calls."""
    dlopen, dlerror = process["dlopen"], process["dlerror"]
    dlopen.restype, dlerror.restype = ctypes.c_void_p, ctypes.c_char_p
    if not dlopen(os.fsencode(path), scope | os.RTLD_LAZY):
        raise ImportError(f"Ferry cannot load {path}: {os.fsdecode(dlerror() or b'')}")
