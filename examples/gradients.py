"""Data-parallel training's inner loop: mpiexec -n 2 ferry run python examples/gradients.py [STEPS]

Each step computes a gradient for every layer with a kernel, averages it over the ranks, and applies it.
"""

import sys

import cupy
from mpi4py import MPI

LAYERS = (1 << 10, 1 << 14, 1 << 18, 1 << 22)  # floats in each


def train(world: MPI.Intracomm, weights: list[cupy.ndarray], steps: int) -> None:
    for _ in range(steps):
        gradients = [cupy.full_like(layer, world.rank + 1) for layer in weights]
        cupy.cuda.get_current_stream().synchronize()  # which other MPIs need
        for gradient in gradients:
            world.Allreduce(MPI.IN_PLACE, gradient)
        for layer, gradient in zip(weights, gradients):
            layer -= gradient / world.size
    cupy.cuda.get_current_stream().synchronize()


def main() -> int:
    world = MPI.COMM_WORLD
    cupy.cuda.Device(world.rank % cupy.cuda.runtime.getDeviceCount()).use()
    steps, warm_up = int(sys.argv[1]) if len(sys.argv) > 1 else 50, 3
    weights = [cupy.zeros(count, dtype=cupy.float32) for count in LAYERS]
    train(world, weights, warm_up)
    world.Barrier()
    started = MPI.Wtime()
    train(world, weights, steps)
    seconds = MPI.Wtime() - started
    expected = -(steps + warm_up) * (world.size + 1) / 2
    right = world.allreduce(all((layer.get() == expected).all() for layer in weights), op=MPI.LAND)
    if world.rank == 0:
        print(f"{world.size} ranks, {seconds / steps * 1e6:.0f} us a step:", "right" if right else "WRONG")
    return 0 if right else 1


if __name__ == "__main__":
    sys.exit(main())
