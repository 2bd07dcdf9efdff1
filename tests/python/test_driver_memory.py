"""The module on the driver's own memory, so that it runs on the simulator too."""

import ctypes
import importlib
import itertools
import struct
import sys
import threading
import types
import weakref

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


@pytest.mark.parametrize("count", (2, 100_000))
def test_arithmetic_on_what_mpi4py_calls_bytes_is_refused(count):
    array, total = driver.Array(b"\x01\xc0" * count), driver.Array(bytes(2 * count))
    window = MPI.Win.Allocate(2 * count, comm=world)
    window.Fence()
    for reduce in (
        lambda op: world.Allreduce([array, MPI.BYTE], [total, MPI.BYTE], op),
        lambda op: world.Ireduce([array, MPI.BYTE], [total, MPI.BYTE], op).Wait(),
        lambda op: window.Accumulate([array, MPI.BYTE], peer, op=op),
    ):
        for op in (MPI.SUM, MPI.MAX):
            with pytest.raises(MPI.Exception) as raised:
                reduce(op)
            assert raised.value.Get_error_class() == MPI.ERR_OP
        reduce(MPI.BOR)
    # With no elements there is no wrong result, and the host MPI judges.
    nothing = [array, 0, MPI.BYTE]
    if MPI.get_vendor()[0] == "Open MPI":
        window.Accumulate(nothing, peer, op=MPI.SUM)
        world.Allreduce(nothing, [total, 0, MPI.BYTE], MPI.SUM)
    window.Fence()
    window.Free()
    assert total.read() == array.read()


def view_of(array, offset, shape, strides, typestr="<u2"):
    """Of 2-byte elements."""
    data = (array.address.value + 2 * offset, False)
    described = {
        "shape": shape,
        "strides": strides and tuple(2 * s for s in strides),
        "typestr": typestr,
        "data": data,
    }
    return types.SimpleNamespace(__cuda_array_interface__=described)


def places_in(offset, shape, strides):
    indices = itertools.product(*map(range, shape))
    return [offset + sum(i * stride for i, stride in zip(index, strides)) for index in indices]


def numbers_in(array):
    return list(memoryview(array.read()).cast("H"))


def numbered(owner):
    return driver.Array(struct.pack("10000H", *range(10000 * owner + 1, 10000 * owner + 10001)))


@pytest.mark.parametrize(
    "view",
    [
        (100, (98,), (100,)),
        (101, (98, 98), (100, 1)),
        (0, (100, 100), (1, 100)),
        (9999, (50, 3), (-200, -7)),
        (20, (4, 1, 5), (1000, 77, -2)),
        (7, (1, 30), (0, 1)),
        (5, (0, 3), (100, 2)),
        (3, (), ()),
    ],
    ids=["column", "interior", "transposed", "reversed", "three-axes", "row", "empty", "scalar"],
)
def test_a_view_is_sent_and_received_where_it_lies(view):
    places = places_in(*view)
    out, flat, into = numbered(rank), driver.Array(bytes(20000)), driver.Array(bytes(20000))
    dense = ferry.message(view_of(flat, 0, (len(places),), None))
    world.Sendrecv(ferry.message(view_of(out, *view)), peer, recvbuf=dense, source=peer)
    assert numbers_in(flat)[: len(places)] == [10000 * peer + 1 + place for place in places]
    world.Sendrecv(dense, peer, recvbuf=ferry.message(view_of(into, *view)), source=peer)
    chosen = set(places)
    assert numbers_in(into) == [n if place in chosen else 0 for place, n in enumerate(numbers_in(out))]


def test_a_collective_deals_out_the_first_axis_of_a_view():
    out, into = numbered(rank), driver.Array(bytes(20000))
    world.Alltoall(
        ferry.message(view_of(out, 0, (4,), (100,))), ferry.message(view_of(into, 0, (2, 2), (10, 3)))
    )
    first = 200 * rank + 1
    assert [numbers_in(into)[place] for place in (0, 3, 10, 13)] == [
        first + n for n in (0, 100, 10000, 10100)
    ]


def test_a_message_knows_its_half_type_and_refuses_what_it_cannot_describe():
    array = driver.Array(struct.pack("e", 1.5 + rank) * 8)
    world.Allreduce(MPI.IN_PLACE, ferry.message(view_of(array, 0, (2, 4), (4, 1), "<f2")))
    assert array.read() == struct.pack("e", 4) * 8
    for wrong in ([1, 2], view_of(array, 0, (2,), None, ">u2"), view_of(array, 0, (2,), None, "|O")):
        with pytest.raises(TypeError):
            ferry.message(wrong)
    with pytest.raises(MPI.Exception):
        world.Allreduce(MPI.IN_PLACE, ferry.message(view_of(array, 0, (2,), None, "<V2")))


def test_a_message_keeps_the_copy_that_describes_a_scalar():
    copies = []

    class Scalar:
        @property
        def __array_interface__(self):
            copy = (ctypes.c_double * 1)(1.5 + rank)
            copies.append(weakref.ref(copy))
            return {"shape": (), "typestr": "<f8", "data": (ctypes.addressof(copy), False), "__ref": copy}

    message, total = ferry.message(Scalar()), driver.Array(bytes(8))
    assert copies[-1]() is not None
    world.Allreduce(message, [total, MPI.DOUBLE])
    assert total.read() == struct.pack("d", 4)


def test_heat_is_told_as_it_is_imported(tmp_path, monkeypatch):
    (tmp_path / "heat").mkdir()
    (tmp_path / "heat/__init__.py").write_text("from . import communication")
    (tmp_path / "heat/communication.py").write_text("GPU_AWARE_MPI = False")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(
        sys.modules, "torch", types.SimpleNamespace(version=types.SimpleNamespace(cuda="13.0"))
    )
    assert importlib.import_module("heat").communication.GPU_AWARE_MPI is True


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
        lambda handle: types.SimpleNamespace(as_c_void_p=lambda: ctypes.c_void_p(handle)),
    ],
    ids=["int", "cupy", "torch", "numba", "protocol", "hip-python"],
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
