"""`run` runs this again with expandable segments, which are VMM memory."""

import contextlib
import os

import ferry
import pytest
from mpi4py import MPI
from pair import COUNTS, exchange_and_sum, gpu_package, on_the_stream, peer, rank, swap, world

torch = gpu_package("torch")
if not torch.cuda.is_available():
    pytest.skip("this PyTorch has no CUDA", allow_module_level=True)


def ramp(owner, count, device="cuda"):
    return torch.arange(owner, owner + count, dtype=torch.float32, device=device)


@pytest.mark.parametrize("count", COUNTS)
def test_messages_and_reductions(count):
    out, into = ramp(rank, count), torch.zeros(count, device="cuda")
    swap(out, into)
    assert torch.equal(into.cpu(), ramp(peer, count, "cpu"))
    world.Allreduce(out, into)
    assert torch.equal(into.cpu(), ramp(0, count, "cpu") + ramp(1, count, "cpu"))


def test_a_tensor_of_several_segments_before_and_after_the_cache_is_emptied():
    count = 12 << 20
    expandable = "expandable_segments:True" in os.environ.get("PYTORCH_CUDA_ALLOC_CONF", "")
    for first in (0, 10):
        out, into = ramp(first + rank, count), torch.zeros(count, device="cuda")
        assert any(segment["is_expandable"] for segment in torch.cuda.memory_snapshot()) == expandable
        swap(out, into)
        assert torch.equal(into, ramp(first + peer, count))
        del out, into
        torch.cuda.empty_cache()


@pytest.mark.parametrize("name", ["float16", "bfloat16"])
def test_half_types(name):
    tensor = torch.full((100_000,), 1.5 + rank, dtype=getattr(torch, name), device="cuda")
    world.Allreduce(MPI.IN_PLACE, [tensor, getattr(ferry, name)()])
    assert (tensor.cpu().float() == 4).all()


@pytest.mark.parametrize("device", ["cuda", "cpu"])
@pytest.mark.parametrize("count", (2, 100_000))
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_half_tensor_is_summed_rightly_or_refused(dtype, count, device):
    tensor = torch.full((count,), 1.5 + rank, dtype=dtype, device=device)
    try:
        world.Allreduce(MPI.IN_PLACE, tensor)
    except (MPI.Exception, KeyError):  # the second is mpi4py's, for an MPI without float16
        world.Allreduce(MPI.IN_PLACE, ferry.message(tensor))
    assert (tensor.cpu().float() == 4).all()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.complex64, torch.int8])
def test_a_column_goes_into_a_row(dtype):
    def grid(owner):
        return (ramp(owner, 300 * 300) % 100).reshape(300, 300).to(dtype)

    own, expected = grid(rank), grid(rank)
    swap(ferry.message(own[1:-1, 1]), ferry.message(own[0, 1:-1]))
    expected[0, 1:-1] = grid(peer)[1:-1, 1]
    assert torch.equal(own, expected)


@pytest.mark.parametrize("count", COUNTS)
@pytest.mark.parametrize("follow", [ferry.follow_stream, contextlib.nullcontext], ids=["named", "current"])
def test_a_side_stream(follow, count):
    stream = torch.cuda.Stream()
    out, into = torch.zeros(count, device="cuda"), torch.zeros(count, device="cuda")
    torch.cuda.synchronize()
    # The first round loads the kernels, which would wait for the stream in Ferry's place.
    for value in (1, 5):
        with torch.cuda.stream(stream), follow(stream):
            torch.cuda._sleep(200_000_000)  # cycles
            out.fill_(value + rank)
            swap(out, into)
        assert (into.cpu() == value + peer).all()


@pytest.mark.parametrize("count", COUNTS)
def test_enqueued_calls_do_not_wait_for_the_gpu(count):
    stream = torch.cuda.Stream()
    out, into = torch.zeros(count, device="cuda"), torch.zeros(count, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(stream), ferry.enqueue_on(stream):
        # The first round loads the kernels and maps the buffers, which may wait.
        for cycles, value in ((1, 1), (2_000_000_000, 5)):
            torch.cuda._sleep(cycles)
            out.fill_(value + rank)
            with on_the_stream():
                exchange_and_sum(out, into)
            assert cycles == 1 or not stream.query()
            assert (into.cpu() == value + peer).all() and (out.cpu() == 2 * value + 1).all()


@pytest.mark.parametrize("count", COUNTS)
def test_a_graph_moves_new_data_at_each_replay(count):
    source, into, graph = ramp(rank, count), torch.zeros(count, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph), ferry.enqueue_on(torch.cuda.current_stream()), on_the_stream():
        out = source.clone()  # in the graph's own pool
        exchange_and_sum(out, into)
    for first in (0, 10, 20):
        source.copy_(ramp(first + rank, count))
        graph.replay()
        assert torch.equal(into.cpu(), ramp(first + peer, count, "cpu"))
        assert torch.equal(out.cpu(), ramp(first, count, "cpu") + ramp(first + 1, count, "cpu"))


def test_a_call_in_a_capture_is_refused_unless_enqueued():
    source, out, into, graph = ramp(1, 100), ramp(0, 100), ramp(0, 100), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out.copy_(source)
        with pytest.raises(MPI.Exception):
            world.Sendrecv(out, peer, recvbuf=into, source=peer)
        with pytest.raises(MPI.Exception):
            world.Allreduce(out, into)
    graph.replay()
    assert torch.equal(out.cpu(), ramp(1, 100, "cpu"))
    assert torch.equal(into.cpu(), ramp(0, 100, "cpu"))
