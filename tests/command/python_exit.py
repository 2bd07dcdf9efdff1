"""Python is asked for the current streams while it runs, if FERRY_STREAM allows, and not as it exits."""

import atexit
import ctypes
import os
import sys
import threading
import time
import types

asked = []
is_asked = os.environ["FERRY_STREAM"] == "default"


def get_current_stream():
    asked.append("began")
    if threading.current_thread().daemon:
        time.sleep(0.3)  # the interpreter begins to exit meanwhile
    asked.append("ended")
    return types.SimpleNamespace(ptr=0)


@atexit.register  # ahead of the import, and so it runs after Ferry's own
def at_exit():
    when_ferry_had_stopped = list(asked)
    daemon.join()
    MPI.COMM_WORLD.Allreduce(MPI.IN_PLACE, on_gpu, MPI.BOR)
    if not when_ferry_had_stopped == asked == (["began", "ended"] * 2 if is_asked else []):
        MPI.COMM_WORLD.Abort(1)
    print("right")


sys.modules["cupy.cuda"] = types.SimpleNamespace(get_current_stream=get_current_stream)

import driver  # noqa: E402
import ferry  # noqa: E402, F401
from mpi4py import MPI  # noqa: E402

MPI.COMM_WORLD.Allreduce(MPI.IN_PLACE, bytearray(8), MPI.BOR)
assert driver.library.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) != 0, "CUDA was initialised"
with driver.primary_context():
    on_gpu = [driver.Array(bytes(8)).as_buffer(), MPI.BYTE]
MPI.COMM_WORLD.Allreduce(MPI.IN_PLACE, on_gpu, MPI.BOR)
assert "torch" not in sys.modules and "cupy" not in sys.modules
daemon = threading.Thread(target=MPI.COMM_WORLD.Allreduce, args=(MPI.IN_PLACE, on_gpu, MPI.BOR), daemon=True)
daemon.start()
while is_asked and len(asked) < 3:
    time.sleep(0.001)
