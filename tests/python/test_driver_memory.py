"""The module on the driver's own memory, so that it runs on the simulator too."""

import ctypes
import struct
import threading
import types

import driver
import ferry
import pytest
from mpi4py import MPI
from pair import COUNTS, counting, peer, rank, swap, world

LARGE = 4 << 20


@pytest.fixture(autouse=True)
def context():
    with driver.primary_context():
        yield


def pattern(owner, size):
    return (bytes(range(owner, owner + 251)) * (size // 251 + 1))[:size]


@pytest.mark.parametrize("count", COUNTS)
def test_the_cuda_array_interface(count):
    out, into = driver.Array(pattern(rank, 4 * count)), driver.Array(bytes(4 * count))
    swap(out, into)
    assert into.read() == pattern(peer, 4 * count)


@pytest.mark.parametrize("count", COUNTS)
def test_the_buffer_protocol_in_a_context_of_its_own(count):
    with driver.own_context():
        out, into = driver.Array(pattern(rank, 4 * count)), driver.Array(bytes(4 * count))
        swap([out.as_buffer(), MPI.BYTE], [into.as_buffer(), MPI.BYTE])
        assert into.read() == pattern(peer, 4 * count)
        world.Barrier()


def test_counters():
    with counting("received.ipc"):
        swap(driver.Array(bytes(LARGE)), driver.Array(bytes(LARGE)))
    for name in ("received.pigeon", "", "sent.ipc\0"):
        with pytest.raises(KeyError):
            ferry.counter(name)


@pytest.mark.parametrize("count", (1, 100_000))
@pytest.mark.parametrize(
    ("datatype", "encode"),
    [(ferry.float16, struct.Struct("e").pack), (ferry.bfloat16, lambda value: struct.pack("f", value)[2:])],
    ids=["float16", "bfloat16"],
)
def test_half_types_are_summed(datatype, encode, count):
    array = driver.Array(encode(1.5 + rank) * count)
    world.Allreduce(MPI.IN_PLACE, [array, count, datatype()])
    assert array.read() == encode(4.0) * count


def chosen_with(name):
    """The calling thread's stream, as the C function that sets it tells."""
    choose = ctypes.CFUNCTYPE(ctypes.c_ssize_t, ctypes.c_ssize_t)((name, ctypes.CDLL(None)))
    handle = choose(0)
    choose(handle)
    return handle


def followed():
    return chosen_with("ferry_follow_stream")


@pytest.mark.parametrize(
    "wrap",
    [
        lambda handle: handle,
        lambda handle: types.SimpleNamespace(ptr=handle),
        lambda handle: types.SimpleNamespace(cuda_stream=handle),
        lambda handle: types.SimpleNamespace(handle=ctypes.c_void_p(handle)),
        lambda handle: types.SimpleNamespace(__cuda_stream__=lambda: (0, handle)),
    ],
    ids=["int", "cupy", "torch", "numba", "protocol"],
)
@pytest.mark.parametrize("name", ["follow_stream", "enqueue_on"])
def test_a_message_comes_after_a_named_stream(wrap, name):
    stream = driver.non_blocking_stream()
    out, into = driver.Array(bytes(LARGE)), driver.Array(bytes(LARGE))
    with getattr(ferry, name)(wrap(stream.value)):
        assert chosen_with(f"ferry_{name}") == stream.value
        driver.hold(stream)
        out.fill(7 + rank, stream)
        world.Sendrecv(out, peer, recvbuf=into, source=peer)
    driver.call("cuStreamSynchronize", stream)
    assert into.read() == bytes([7 + peer]) * LARGE


def test_following_is_for_one_block_and_one_thread():
    at_first, elsewhere = followed(), []
    with pytest.raises(ZeroDivisionError), ferry.follow_stream(None):
        with ferry.follow_stream(types.SimpleNamespace(handle=ctypes.c_void_p())):
            assert followed() == 0
        assert followed() == -1
        thread = threading.Thread(target=lambda: elsewhere.append(followed()))
        thread.start()
        thread.join()
        raise ZeroDivisionError
    assert (followed(), elsewhere) == (at_first, [at_first])


def test_enqueueing_is_for_one_block_and_none_turns_it_off():
    with pytest.raises(ZeroDivisionError), ferry.enqueue_on(0):
        with ferry.enqueue_on(None):
            assert chosen_with("ferry_enqueue_on") == -1
        assert chosen_with("ferry_enqueue_on") == 0
        raise ZeroDivisionError
    assert chosen_with("ferry_enqueue_on") == -1


@pytest.mark.parametrize(
    "wrong", ["0", 1.0, True, -2, 1 << 64, types.SimpleNamespace(__cuda_stream__=(1, 0))]
)
@pytest.mark.parametrize("choose", [ferry.follow_stream, ferry.enqueue_on])
def test_what_is_no_stream_is_refused(choose, wrong):
    with pytest.raises((TypeError, ValueError)), choose(wrong):
        pass
