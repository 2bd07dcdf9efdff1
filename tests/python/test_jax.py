"""JAX's arrays are immutable, so they are only sent."""

import driver
import pytest
from pair import COUNTS, peer, rank, swap, world

jax = pytest.importorskip("jax")
numpy = pytest.importorskip("numpy")
if driver.SIMULATED:
    jax.config.update("jax_platforms", "cpu")
needs_gpu = pytest.mark.skipif(jax.default_backend() != "gpu", reason="JAX has no GPU")


def ramp(owner, count):
    return numpy.arange(owner, owner + count, dtype="f4")


def test_an_export_without_a_stream_is_accepted():
    assert "dltensor" in repr(jax.device_put(ramp(0, 4)).__dlpack__(stream=-1))


@pytest.mark.parametrize("count", COUNTS)
def test_messages_and_reductions(count):
    out, into = jax.device_put(ramp(rank, count)), numpy.zeros(count, "f4")
    swap(out, into)
    assert numpy.array_equal(into, ramp(peer, count))
    world.Allreduce(out, into)
    assert numpy.array_equal(into, ramp(0, count) + ramp(1, count))


@needs_gpu
def test_an_array_that_is_still_being_computed():
    count, steps = COUNTS[-1], 2000
    slowly_add = jax.jit(lambda array: jax.lax.fori_loop(0, steps, lambda _, values: values + 1, array))
    into = numpy.zeros(count, "f4")
    for first in (0, 10):
        swap(slowly_add(jax.device_put(ramp(first + rank, count))), into)
        assert numpy.array_equal(into, ramp(first + peer + steps, count))
