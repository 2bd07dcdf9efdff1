"""As much of the CUDA driver as the tests need, with no GPU package."""

import contextlib
import ctypes
from ctypes import byref, c_size_t, c_void_p

library = ctypes.CDLL("libcuda.so.1")
SIMULATED = "ferry-simulator" in open("/proc/self/maps").read()


def call(name, *arguments):
    result = getattr(library, name)(*arguments)
    assert result == 0, f"{name} failed with {result}"


def make(name, *arguments):
    handle = c_void_p()
    call(name, byref(handle), *arguments)
    return handle


@contextlib.contextmanager
def primary_context():
    call("cuInit", 0)
    call("cuCtxPushCurrent_v2", make("cuDevicePrimaryCtxRetain", 0))
    yield
    make("cuCtxPopCurrent_v2")


@contextlib.contextmanager
def own_context():
    """As PyCUDA makes one."""
    call("cuInit", 0)
    if hasattr(library, "cuCtxCreate_v4"):
        context = make("cuCtxCreate_v4", None, 0, 0)
    else:
        context = make("cuCtxCreate_v2", 0, 0)
    yield
    call("cuCtxDestroy_v2", context)


def non_blocking_stream():
    return make("cuStreamCreate", 1)


def hold(stream, seconds=0.05):
    """Keeps it busy, with a function that needs no GIL."""
    call("cuLaunchHostFunc", stream, ctypes.CDLL(None).usleep, c_void_p(int(seconds * 1e6)))


class Array:
    """Device memory of the current context, which mpi4py takes through the CUDA array interface."""

    def __init__(self, contents):
        self.size = len(contents)
        self.address = make("cuMemAlloc_v2", c_size_t(self.size))
        call("cuMemcpyHtoD_v2", self.address, contents, c_size_t(self.size))
        call("cuCtxSynchronize")
        self.__cuda_array_interface__ = {
            "version": 3,
            "shape": (self.size,),
            "typestr": "|u1",
            "data": (self.address.value, False),
        }

    def as_buffer(self):
        """What PyCUDA's method of this name gives: a memoryview of the device address."""
        return memoryview((ctypes.c_ubyte * self.size).from_address(self.address.value))

    def fill(self, byte, stream=None):
        call("cuMemsetD8Async", self.address, byte, c_size_t(self.size), stream)

    def read(self):
        contents = ctypes.create_string_buffer(self.size)
        call("cuMemcpyDtoH_v2", contents, self.address, c_size_t(self.size))
        return contents.raw
