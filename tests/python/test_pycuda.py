import pytest
from mpi4py import MPI
from pair import COUNTS, gpu_package, peer, rank, swap

gpu_package("pycuda.autoinit")
gpuarray = gpu_package("pycuda.gpuarray")
numpy = gpu_package("numpy")


def as_buffer(array):
    return [array.gpudata.as_buffer(array.nbytes), MPI.FLOAT]


@pytest.mark.parametrize("count", COUNTS)
@pytest.mark.parametrize("message", [as_buffer, lambda array: array], ids=["as_buffer", "array"])
def test_messages(message, count):
    ramp = numpy.arange(count, dtype="f4")
    out, into = gpuarray.to_gpu(ramp + rank), gpuarray.to_gpu(0 * ramp)
    swap(message(out), message(into))
    assert numpy.array_equal(into.get(), ramp + peer)
