"""`run` runs this again with expandable segments, which are VMM memory."""

import os

import ferry
import pytest
from mpi4py import MPI
from pair import COUNTS, gpu_package, peer, rank, swap, world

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


@pytest.mark.parametrize("count", COUNTS)
def test_a_side_stream(count):
    stream = torch.cuda.Stream()
    out, into = torch.zeros(count, device="cuda"), torch.zeros(count, device="cuda")
    torch.cuda.synchronize()
    # The first round loads the kernels, which would wait for the stream in Ferry's place.
    for value in (1, 5):
        with torch.cuda.stream(stream), ferry.follow_stream(stream):
            torch.cuda._sleep(200_000_000)  # cycles
            out.fill_(value + rank)
            swap(out, into)
        assert (into.cpu() == value + peer).all()
