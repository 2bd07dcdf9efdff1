"""Passes driver memory round a ring through mpi4py. It needs no GPU package, so it runs on the simulator."""

import ctypes

from mpi4py import MPI

SIZE = 3 << 20
cuda = ctypes.CDLL("libcuda.so.1")
context, array = ctypes.c_void_p(), ctypes.c_void_p()
assert cuda.cuInit(0) == 0
assert cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
assert cuda.cuCtxSetCurrent(context) == 0
assert cuda.cuMemAlloc_v2(ctypes.byref(array), ctypes.c_size_t(SIZE)) == 0

world = MPI.COMM_WORLD
previous = (world.rank - 1) % world.size
assert cuda.cuMemsetD8Async(array, world.rank + 1, ctypes.c_size_t(SIZE), None) == 0
on_gpu = MPI.memory.fromaddress(array.value, SIZE)
world.Sendrecv_replace([on_gpu, MPI.BYTE], (world.rank + 1) % world.size, source=previous)
on_host = ctypes.create_string_buffer(SIZE)
assert cuda.cuMemcpyDtoH_v2(on_host, array, ctypes.c_size_t(SIZE)) == 0
assert on_host.raw == bytes([previous + 1]) * SIZE
assert world.allgather(world.rank) == list(range(world.size))
print("right")
