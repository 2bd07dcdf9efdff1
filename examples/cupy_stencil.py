"""Heat flow on a periodic grid, split by rows: mpiexec -n 2 python examples/cupy_stencil.py

The halo exchange is enqueued on the kernels' stream, so the loop never waits for the GPU. At the end each
rank repeats the whole computation with NumPy, and compares.
"""

import sys

import cupy
import ferry
import numpy
from mpi4py import MPI

ROWS, COLUMNS, STEPS = 128, 512, 100  # the rows are each rank's


def step(world: MPI.Intracomm, grid: cupy.ndarray) -> None:
    """The first and last rows of `grid` are ghosts."""
    above, below = (world.rank - 1) % world.size, (world.rank + 1) % world.size
    world.Sendrecv(grid[1], above, recvbuf=grid[-1], source=below)
    world.Sendrecv(grid[-2], below, recvbuf=grid[0], source=above)
    own = grid[1:-1]
    own[:] = (own + grid[:-2] + grid[2:] + cupy.roll(own, 1, axis=1) + cupy.roll(own, -1, axis=1)) / 5


def main() -> int:
    world = MPI.COMM_WORLD
    cupy.cuda.Device(world.rank % cupy.cuda.runtime.getDeviceCount()).use()
    whole = numpy.random.default_rng(seed=1).random((ROWS * world.size, COLUMNS))
    own_rows = slice(ROWS * world.rank, ROWS * (world.rank + 1))

    stream = cupy.cuda.Stream(non_blocking=True)
    with stream, ferry.enqueue_on(stream):
        grid = cupy.asarray(numpy.pad(whole[own_rows], ((1, 1), (0, 0))))
        for _ in range(STEPS):
            step(world, grid)
        result = grid[1:-1].get()
        stream.synchronize()

    for _ in range(STEPS):
        whole = (whole + sum(numpy.roll(whole, shift, axis) for shift in (1, -1) for axis in (0, 1))) / 5
    right = world.allreduce(numpy.allclose(result, whole[own_rows], rtol=1e-12, atol=0), op=MPI.LAND)
    if world.rank == 0:
        print(f"{world.size} ranks, {STEPS} steps:", "right" if right else "WRONG")
    return 0 if right else 1


if __name__ == "__main__":
    sys.exit(main())
