"""Tells Heat that MPI takes GPU tensors. It has no switch, and each of its modules keeps the answer."""

from __future__ import annotations

import sys
import warnings

from . import _loading


def silence_doubt() -> None:
    warnings.filterwarnings("ignore", ".*CUDA-awareness of MPI could not be detected", UserWarning, r"heat\.")


def declare_gpu_support() -> None:
    """Another package may have the name. A PyTorch for another vendor's GPUs also calls them CUDA."""
    version = getattr(sys.modules.get("torch"), "version", None)
    if getattr(version, "hip" if _loading.process.MPIX_Query_rocm_support() else "cuda", None) is None:
        return
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == "heat":
            for flag in {"CUDA_AWARE_MPI", "GPU_AWARE_MPI"} & vars(module).keys():
                setattr(module, flag, True)
