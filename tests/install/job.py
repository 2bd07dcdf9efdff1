"""Two ranks swap GPU buffers, and leave MPI_Finalize to mpi4py. Usage: job.py ABI"""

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
    out, into = driver.Array(bytes([1 + world.rank]) * SIZE), driver.Array(bytes(SIZE))
    world.Sendrecv(out, peer, recvbuf=into, source=peer)
    assert into.read() == bytes([1 + peer]) * SIZE
assert ferry.counter("received.ipc") == 1
assert os.environ["SLATE_GPU_AWARE_MPI"] == "1"
loaded = {line.split()[-1] for line in open("/proc/self/maps") if "libferry-" in line}
assert [Path(file).name for file in loaded] == [f"libferry-{sys.argv[1]}.so"], loaded
print("right")
