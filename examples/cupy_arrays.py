"""CuPy arrays through mpi4py: mpiexec -n 2 ferry run python examples/cupy_arrays.py

With the Python package installed, `import ferry` ahead of mpi4py does in place of `ferry run`.
"""

import sys

import cupy
from mpi4py import MPI


def all_right(world: MPI.Intracomm, count: int) -> bool:
    rank, ranks = world.rank, world.size
    whole = cupy.arange(count * ranks, dtype=cupy.int64)
    part = cupy.empty(count, dtype=cupy.int64)
    world.Scatter(whole if rank == 0 else None, part)
    right = [cupy.array_equal(part, whole[rank * count : (rank + 1) * count])]

    total = cupy.empty_like(part)
    world.Allreduce(part, total)
    right.append(cupy.array_equal(total, whole.reshape(ranks, count).sum(axis=0)))

    doubled = cupy.zeros_like(whole)
    world.Gather(2 * part, doubled if rank == 0 else None)
    if rank > 0:
        world.Recv(doubled, source=rank - 1)
    if rank < ranks - 1:
        world.Send(doubled, dest=rank + 1)
    right.append(cupy.array_equal(doubled, 2 * whole))
    return bool(world.allreduce(all(right), op=MPI.LAND))


def main() -> int:
    world = MPI.COMM_WORLD
    cupy.cuda.Device(world.rank % cupy.cuda.runtime.getDeviceCount()).use()
    right = all(all_right(world, count) for count in (1, 10_000, 1_000_000))
    if world.rank == 0:
        print("Scatter, Allreduce, Gather and Send/Recv:", "right" if right else "WRONG")
    return 0 if right else 1


if __name__ == "__main__":
    sys.exit(main())
