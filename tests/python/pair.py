"""The two ranks, and what the tests ask of them."""

import contextlib
import importlib

import driver
import ferry
import pytest
from mpi4py import MPI

world = MPI.COMM_WORLD
rank, peer = world.rank, 1 - world.rank
COUNTS = (3, 20_000, 1 << 20)  # of 4-byte elements: either side of the routes' thresholds
ROUTES = ("self", "mailbox", "ipc", "shared", "pipeline", "native", "staged", "eager")


def swap(out, into):
    """Exchanges GPU buffers with the peer, and checks that it was Ferry that moved them."""
    before = sum(ferry.counter(f"sent.{route}") for route in ROUTES)
    world.Sendrecv(out, peer, recvbuf=into, source=peer)
    assert sum(ferry.counter(f"sent.{route}") for route in ROUTES) == before + 1


@contextlib.contextmanager
def counting(name):
    before = ferry.counter(name)
    yield
    assert ferry.counter(name) > before, f"{name} did not rise"


def exchange_and_sum(out, into):
    """Leaves the peer's `out` in `into`, and then the sum of both in `out`."""
    world.Sendrecv(out, peer, recvbuf=into, source=peer)
    world.Allreduce(MPI.IN_PLACE, out)


@contextlib.contextmanager
def on_the_stream():
    """Checks that a message and a collective in the block were left to the stream."""
    with counting("sent.stream"), counting("received.stream"), counting("collectives.stream"):
        yield


def gpu_package(name):
    """Imports it, or skips the calling test file."""
    if driver.SIMULATED:
        pytest.skip("these tests need a real GPU", allow_module_level=True)
    pytest.importorskip(name.partition(".")[0])
    return importlib.import_module(name)
