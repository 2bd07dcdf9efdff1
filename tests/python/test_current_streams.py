"""Calls follow CuPy's and PyTorch's current streams. With stand-ins for both, it runs on the simulator."""

import ctypes
import sys
import threading
import types

import driver
import ferry
import pytest
from mpi4py import MPI
from pair import peer, rank, swap, world

SIZE = 80_000


class Package:
    """A current stream, which counts how often it is asked for."""

    def __init__(self):
        self.stream, self.asked = driver.non_blocking_stream(), 0

    def handle(self, *_device):
        self.asked += 1
        return self.stream.value or 0

    def fill_late(self, array, byte, seconds=0.05):
        driver.hold(self.stream, seconds)
        array.fill(byte, self.stream)


@pytest.fixture(autouse=True)
def context(monkeypatch):
    for name in ("cupy.cuda", "torch.cuda", "torch._C"):
        monkeypatch.delitem(sys.modules, name, raising=False)
    with driver.primary_context():
        yield
        driver.call("cuCtxSynchronize")


def stand_in(monkeypatch, name, **contents):
    monkeypatch.setitem(sys.modules, name, types.SimpleNamespace(**contents))


@pytest.fixture
def cupy(monkeypatch, context):
    package = Package()
    stand_in(monkeypatch, "cupy.cuda", get_current_stream=lambda: types.SimpleNamespace(ptr=package.handle()))
    return package


@pytest.fixture
def torch(monkeypatch, context):
    package = Package()
    stand_in(monkeypatch, "torch.cuda", is_initialized=lambda: True, current_device=lambda: 0)
    stand_in(monkeypatch, "torch._C", _cuda_getCurrentRawStream=package.handle)
    return package


@pytest.fixture
def torch_without_raw_streams(torch):
    del sys.modules["torch._C"]._cuda_getCurrentRawStream
    sys.modules["torch.cuda"].current_stream = lambda: types.SimpleNamespace(cuda_stream=torch.handle())
    return torch


def arrays():
    return driver.Array(bytes(SIZE)), driver.Array(bytes(SIZE))


def check_followed(package, move=swap):
    """The first round loads any kernels, which would wait for the stream in Ferry's place."""
    out, into = arrays()
    for byte in (1, 5):
        package.fill_late(out, byte + rank)
        move(out, into)
        assert into.read() == bytes([byte + peer]) * SIZE


@pytest.mark.parametrize("name", ["cupy", "torch", "torch_without_raw_streams"])
def test_a_message_follows_the_current_stream(name, request):
    check_followed(request.getfixturevalue(name))


@pytest.mark.parametrize("on_default_stream", [False, True])
def test_both_packages_are_followed(cupy, torch, on_default_stream):
    if on_default_stream:
        cupy.stream = ctypes.c_void_p()
    check_followed(cupy)
    check_followed(torch)


def by_collective(out, into):
    for root in (0, 1):
        world.Bcast(out if root == rank else into, root)


def by_absolute_address(out, into):
    absolute = MPI.BYTE.Create_hindexed([SIZE], [out.address.value]).Commit()
    received = bytearray(SIZE)
    world.Sendrecv([MPI.BOTTOM, 1, absolute], peer, recvbuf=received, source=peer)
    absolute.Free()
    MPI.COMM_SELF.Sendrecv(received, 0, recvbuf=into)


@pytest.mark.parametrize("move", [by_collective, by_absolute_address])
def test_other_calls_follow_it(cupy, move):
    check_followed(cupy, move)


@pytest.mark.parametrize(
    "start", [MPI.Prequest.Startall, lambda requests: [each.Start() for each in requests]]
)
def test_a_persistent_request_follows_the_stream_of_its_start(cupy, start):
    out, into = arrays()
    requests = [world.Recv_init(into, peer), world.Send_init(out, peer)]
    for byte in (1, 5):
        cupy.stream = driver.non_blocking_stream()
        cupy.fill_late(out, byte + rank)
        start(requests)
        MPI.Request.Waitall(requests)
        assert into.read() == bytes([byte + peer]) * SIZE
    for request in requests:
        request.Free()


def test_a_fence_follows_it_for_the_memory_of_the_window(cupy):
    exposed, received = driver.Array(bytes(SIZE)), bytearray(SIZE)
    window = MPI.Win.Create(exposed, comm=world)
    for byte in (1, 5):
        cupy.fill_late(exposed, byte + rank)
        window.Fence()
        window.Get(received, peer)
        window.Fence()
        assert received == bytes([byte + peer]) * SIZE
    window.Free()


@pytest.mark.parametrize(
    ("choose", "stream"), [(ferry.follow_stream, 0), (ferry.follow_stream, None), (ferry.enqueue_on, 0)]
)
def test_a_named_stream_takes_its_place_for_one_block(cupy, choose, stream):
    out, into = arrays()
    with choose(stream):
        world.Sendrecv(out, peer, recvbuf=into, source=peer)
    assert cupy.asked == 0
    check_followed(cupy)


def test_it_is_followed_where_enqueueing_is_off(cupy):
    with ferry.enqueue_on(0), ferry.enqueue_on(None):
        check_followed(cupy)


def test_another_thread_follows_its_own_choice(cupy):
    out, into = arrays()
    with ferry.follow_stream(None):
        cupy.fill_late(out, 1 + rank)
        thread = threading.Thread(target=swap, args=(out, into))
        thread.start()
        thread.join()
    assert (cupy.asked, into.read()) == (1, bytes([1 + peer]) * SIZE)


def test_a_thread_that_python_does_not_know_needs_no_gil(cupy):
    out, into = arrays()
    receiving, sending = world.Irecv(into, peer), world.Send_init(out, peer)
    cupy.asked, thread = 0, ctypes.c_ulong()
    holding_gil = ctypes.PyDLL(None)
    request = ctypes.c_void_p(MPI._addressof(sending))
    assert holding_gil.pthread_create(ctypes.byref(thread), None, holding_gil.MPI_Start, request) == 0
    assert holding_gil.pthread_join(thread, None) == 0
    MPI.Request.Waitall([receiving, sending])
    sending.Free()
    assert cupy.asked == 0


def test_host_traffic_does_not_ask(cupy):
    world.gather(rank)  # a null buffer counts as MPI_BOTTOM until Ferry has met its type
    out, into, cupy.asked = bytearray(64), bytearray(128), 0
    world.Sendrecv(out, peer, recvbuf=into, source=peer)
    world.Allreduce(MPI.IN_PLACE, out, MPI.BOR)
    world.Gather(out, into if rank == 0 else None)
    world.gather(rank)
    world.Barrier()
    requests = [world.Recv_init(into, peer), world.Send_init(out, peer)]
    MPI.Prequest.Startall(requests)
    MPI.Request.Waitall(requests)
    for request in requests:
        request.Free()
    assert cupy.asked == 0


def test_packages_that_cannot_have_queued_work_leave_the_default_stream(monkeypatch, torch):
    def without_a_runtime():
        raise RuntimeError("cudaErrorInsufficientDriver")

    stand_in(monkeypatch, "cupy.cuda", get_current_stream=without_a_runtime)
    sys.modules["torch.cuda"].is_initialized = lambda: False
    torch.stream = ctypes.c_void_p()
    check_followed(torch)
    for half_imported in ("cupy.cuda", "torch.cuda"):
        stand_in(monkeypatch, half_imported)
    check_followed(torch)
    assert torch.asked == 0


def test_an_interruption_fails_the_call(monkeypatch):
    def interrupted():
        raise KeyboardInterrupt

    reported = []
    monkeypatch.setattr(sys, "unraisablehook", lambda event: reported.append(event.exc_type))
    stand_in(monkeypatch, "cupy.cuda", get_current_stream=interrupted)
    with pytest.raises(MPI.Exception):
        swap(*arrays())
    assert reported == [KeyboardInterrupt]
