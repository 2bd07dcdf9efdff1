"""Every rank of a two-rank job runs the same tests in the same order. See the script `run`."""

import os

import ferry
import pytest
from mpi4py import MPI

# Both ranks may share one GPU.
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"


def pytest_sessionstart():
    if MPI.COMM_WORLD.size != 2 or not ferry.gpu_buffers_work():
        pytest.exit("these tests need two ranks, and a GPU or the simulator", returncode=1)


def pytest_runtest_logreport(report):
    """The other rank would wait for ever for one that has failed."""
    if report.failed:
        print(f"\nrank {MPI.COMM_WORLD.rank}: {report.nodeid} FAILED\n{report.longreprtext}", flush=True)
        MPI.COMM_WORLD.Abort(1)
