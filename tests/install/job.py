"""Two ranks scatter, exchange and gather GPU buffers, and leave MPI_Finalize to mpi4py. Usage: job.py ABI"""

import contextlib
import os
import sys
from pathlib import Path

import ferry
from mpi4py import MPI

sys.path.append(str(Path(__file__).parents[1] / "python"))
import driver  # noqa: E402

SIZE = 4 << 20
world = MPI.COMM_WORLD
peer = 1 - world.rank
assert world.size == 2
with driver.own_context():
    whole = driver.Array(b"\1" * SIZE + b"\2" * SIZE if world.rank == 0 else bytes(2 * SIZE))
    out, into = driver.Array(bytes(SIZE)), driver.Array(bytes(SIZE))
    world.Scatter(whole, out)
    world.Sendrecv(out, peer, recvbuf=into, source=peer)
    assert ferry.counter("received.ipc") == 1
    assert into.read() == bytes([1 + peer]) * SIZE
    world.Gather(into, whole)
    assert world.rank != 0 or whole.read() == b"\2" * SIZE + b"\1" * SIZE
    # mpi4py has these wherever the MPI has, and only there.
    with contextlib.suppress(NotImplementedError):
        world.Isendrecv(into, peer, recvbuf=out, source=peer).Wait()
        assert out.read() == bytes([1 + world.rank]) * SIZE
assert ferry.__version__ == (Path(__file__).parents[2] / "VERSION").read_text().strip()
assert os.environ["SLATE_GPU_AWARE_MPI"] == "1"
loaded = {line.split()[-1] for line in open("/proc/self/maps") if "libferry-" in line}
assert [Path(file).name.split(".")[0] for file in loaded] == [f"libferry-{sys.argv[1]}"], loaded
print("right")
