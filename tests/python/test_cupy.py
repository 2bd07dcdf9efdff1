import time

import ferry
import pytest
from mpi4py import MPI
from pair import COUNTS, counting, exchange_and_sum, gpu_package, on_the_stream, peer, rank, swap, world

cupy = gpu_package("cupy")
numpy = gpu_package("numpy")

# One thread spins for that long by the GPU's clock, and then writes one float.
spin_kernel = cupy.RawKernel(
    r"""
    extern "C" __global__ void spin(unsigned long long nanoseconds, float* mark, float value) {
      unsigned long long start, now;
      asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
      do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
      while (now - start < nanoseconds);
      *mark = value;
    }""",
    "spin",
)


def spin(stream, seconds, mark, value):
    with stream:
        spin_kernel((1,), (1,), (numpy.uint64(seconds * 1e9), mark, numpy.float32(value)))


def on_gpu(values):
    array = cupy.asarray(values)
    cupy.cuda.Device().synchronize()
    return array


def ramp(owner, count):
    return numpy.arange(owner, owner + count, dtype="f4")


@pytest.mark.parametrize("count", COUNTS)
def test_messages_and_reductions(count):
    out, into = on_gpu(ramp(rank, count)), cupy.zeros(count, "f4")
    swap(out, into)
    assert numpy.array_equal(into.get(), ramp(peer, count))
    world.Allreduce(out, into)
    assert numpy.array_equal(into.get(), ramp(0, count) + ramp(1, count))


def test_float16():
    array = on_gpu(numpy.full(100_000, 1.5 + rank, "f2"))
    world.Allreduce(MPI.IN_PLACE, [array, ferry.float16()])
    assert (array.get() == 4).all()


@pytest.mark.parametrize("side", [False, True], ids=["default", "side"])
def test_a_message_waits_for_its_stream(side):
    stream = cupy.cuda.Stream(non_blocking=True) if side else cupy.cuda.Stream.null
    out, into = (on_gpu(numpy.zeros(COUNTS[-1], "f4")) for _ in range(2))
    swap(out, into)
    spin(stream, 0.2, out, 5 + rank)
    with ferry.follow_stream(stream):
        swap(out, into)
    assert into.get()[0] == 5 + peer


@pytest.mark.parametrize("count", COUNTS)
def test_a_send_completes_under_a_long_kernel(count):
    stream = cupy.cuda.Stream(non_blocking=True)
    mark, out, into = cupy.zeros(1, "f4"), on_gpu(ramp(rank, count)), cupy.zeros(count, "f4")
    # Loading a kernel and growing a pool wait for the whole GPU, so both happen first.
    spin(stream, 0, mark, 0)
    swap(out, into)
    into.data.memset(0, into.nbytes)
    cupy.cuda.Device().synchronize()
    world.Barrier()

    spin(stream, 2, mark, 1)
    start = time.monotonic()
    swap(out, into)
    seconds, kernel_ended = time.monotonic() - start, stream.done
    stream.synchronize()
    assert not kernel_ended, f"the exchange took {seconds:.3f} s"
    assert mark.get()[0] == 1
    assert numpy.array_equal(into.get(), ramp(peer, count))


def test_a_large_message_takes_ipc():
    with counting("received.ipc"):
        swap(cupy.zeros(4 << 20, "f4"), cupy.zeros(4 << 20, "f4"))


@pytest.mark.parametrize("count", COUNTS)
def test_the_current_stream_is_followed(count):
    out, into = (on_gpu(numpy.zeros(count, "f4")) for _ in range(2))
    with cupy.cuda.Stream(non_blocking=True) as stream:
        # The first round loads the kernels, which would wait for the stream in Ferry's place.
        for value in (1, 5):
            spin(stream, 0.1, out, value + rank)
            swap(out, into)
            assert into.get()[0] == value + peer


@pytest.mark.parametrize("count", COUNTS)
def test_enqueued_calls_do_not_wait_for_the_gpu(count):
    out, into = (on_gpu(numpy.zeros(count, "f4")) for _ in range(2))
    with cupy.cuda.Stream(non_blocking=True) as stream, ferry.enqueue_on(stream):
        # The first round loads the kernels and maps the buffers, which may wait.
        for seconds, value in ((0, 1), (1, 5)):
            spin(stream, seconds, out, value + rank)
            with on_the_stream():
                exchange_and_sum(out, into)
            assert seconds == 0 or not stream.done
            assert (into.get()[0], out.get()[0]) == (value + peer, 2 * value + 1)


@pytest.mark.parametrize("count", COUNTS)
def test_a_graph_moves_new_data_at_each_launch(count):
    source, out, into = (on_gpu(ramp(rank, count)) for _ in range(3))
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture(cupy.cuda.runtime.streamCaptureModeGlobal)
        cupy.copyto(out, source)
        with ferry.enqueue_on(stream), on_the_stream():
            exchange_and_sum(out, into)
        graph = stream.end_capture()
        for first in (0, 10, 20):
            source.set(ramp(first + rank, count))
            graph.launch()
            assert numpy.array_equal(into.get(), ramp(first + peer, count))
            assert numpy.array_equal(out.get(), ramp(first, count) + ramp(first + 1, count))


@pytest.mark.parametrize("non_blocking", [True, False])
def test_a_call_in_a_capture_is_refused_unless_enqueued(non_blocking):
    source, out, into = on_gpu(ramp(1, 100)), on_gpu(ramp(0, 100)), on_gpu(ramp(0, 100))
    with cupy.cuda.Stream(non_blocking=non_blocking) as stream:
        stream.begin_capture()
        cupy.copyto(out, source)
        with pytest.raises(MPI.Exception):
            world.Sendrecv(out, peer, recvbuf=into, source=peer)
        with pytest.raises(MPI.Exception):
            world.Allreduce(out, into)
        graph = stream.end_capture()
        graph.launch()
        assert numpy.array_equal(out.get(), ramp(1, 100))
        assert numpy.array_equal(into.get(), ramp(0, 100))


def test_a_view_needs_no_copy():
    def grid(owner):
        return cupy.arange(owner, owner + 200 * 300, dtype="float64").reshape(200, 300)

    own, expected = grid(rank), grid(rank)
    swap(ferry.message(own[1:-1, 1]), ferry.message(own[-2:0:-1, -1]))
    expected[-2:0:-1, -1] = grid(peer)[1:-1, 1]
    assert (own == expected).all()
