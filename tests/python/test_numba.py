import ferry
import pytest
from pair import COUNTS, counting, gpu_package, peer, rank, swap, world

numpy = gpu_package("numpy")
gpu_package("numba")
try:
    from numba import cuda

    cuda.to_device(numpy.zeros(1)).copy_to_host()
except Exception as error:
    pytest.skip(f"numba.cuda does not work: {error!r}", allow_module_level=True)


def ramp(owner, count):
    return numpy.arange(owner, owner + count, dtype="f4")


@pytest.mark.parametrize("count", COUNTS)
def test_messages_and_reductions(count):
    out, into = cuda.to_device(ramp(rank, count)), cuda.to_device(numpy.zeros(count, "f4"))
    swap(out, into)
    assert numpy.array_equal(into.copy_to_host(), ramp(peer, count))
    world.Allreduce(out, into)
    assert numpy.array_equal(into.copy_to_host(), ramp(0, count) + ramp(1, count))


def test_its_streams_can_be_followed():
    count, stream = COUNTS[-1], cuda.stream()
    out, into = cuda.to_device(ramp(rank, count), stream=stream), cuda.device_array(count, "f4")
    with ferry.follow_stream(stream):
        swap(out, into)
    assert numpy.array_equal(into.copy_to_host(), ramp(peer, count))


def test_calls_can_be_enqueued_on_its_streams():
    count, stream = COUNTS[-1], cuda.stream()
    out, into = cuda.to_device(ramp(rank, count), stream=stream), cuda.device_array(count, "f4")
    with ferry.enqueue_on(stream), counting("sent.stream"):
        world.Sendrecv(out, peer, recvbuf=into, source=peer)
    received = into.copy_to_host(stream=stream)
    stream.synchronize()
    assert numpy.array_equal(received, ramp(peer, count))
