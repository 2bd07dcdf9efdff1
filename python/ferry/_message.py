"""Describes an array or a view of one to mpi4py, where it lies."""

from __future__ import annotations

import atexit
import functools
import math
import sys
import typing
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from . import _datatypes, _loading

if typing.TYPE_CHECKING:
    from mpi4py import MPI

Numbers = tuple[int, ...]


class Layout(NamedTuple):
    address: int  # of the first element
    readonly: bool
    shape: Numbers
    strides: Numbers  # in bytes
    element: str  # such as "f4", or "bfloat16"
    element_bytes: int
    owner: object = None  # a NumPy scalar is described by a copy, which only the description holds


class Memory:
    """Gives mpi4py an address, and a length from which it infers the count. It keeps the array alive."""

    def __init__(self, array: object, layout: Layout, length: int) -> None:
        self.kept = (array, layout.owner)
        data = (layout.address, layout.readonly)
        self.__cuda_array_interface__ = {"version": 3, "shape": (length,), "typestr": "|u1", "data": data}


def dense_strides(shape: Numbers, element_bytes: int) -> Numbers:
    return tuple(element_bytes * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def layout_of_tensor(tensor: Any) -> Layout:
    """PyTorch's own descriptions leave out bfloat16, host memory or tensors with gradients."""
    if tensor.is_conj() or tensor.is_neg():
        raise ValueError(
            "the tensor's memory is not yet its value; call resolve_conj() or resolve_neg() first"
        )
    size, name = tensor.element_size(), str(tensor.dtype).removeprefix("torch.")
    kind = {"bool": "b", "int": "i", "uint": "u", "float": "f", "complex": "c"}.get(name.rstrip("0123456789"))
    strides = tuple(size * stride for stride in tensor.stride())
    return Layout(
        tensor.data_ptr(), False, tuple(tensor.shape), strides, f"{kind}{size}" if kind else name, size
    )


def layout_of(array: Any) -> Layout:
    if isinstance(array, getattr(sys.modules.get("torch"), "Tensor", ())):
        return layout_of_tensor(array)
    described = getattr(array, "__cuda_array_interface__", None) or getattr(
        array, "__array_interface__", None
    )
    if described is None:
        raise TypeError(f"expected an array of NumPy, CuPy, PyTorch or Numba, not {type(array).__name__}")
    order, element = described["typestr"][0], described["typestr"][1:]
    if order == (">" if sys.byteorder == "little" else "<") or element[0] not in "biufcV":
        raise TypeError(f"MPI has no datatype for {described['typestr']}")
    shape, size = tuple(described["shape"]), int(element[1:])
    strides = tuple(described.get("strides") or dense_strides(shape, size))
    if str(getattr(array, "dtype", "")) == "bfloat16":
        element = "bfloat16"
    return Layout(described["data"][0], described["data"][1], shape, strides, element, size, described)


@functools.cache
def owned_datatype() -> Callable[[MPI.Datatype], MPI.Datatype]:
    """A class that frees its datatype with its last reference, or before MPI ends, as MPICH asks."""
    from mpi4py import MPI

    class Owned(MPI.Datatype):  # type: ignore[misc, unused-ignore]  # mpi4py may not be installed
        def __init__(self, datatype: MPI.Datatype) -> None:
            alive[id(self)] = self

        def __del__(self, is_finalized: Callable[[], bool] = MPI.Is_finalized) -> None:
            if self and not is_finalized():
                self.Free()

    def free_all(*_: object) -> None:
        for datatype in list(alive.values()):
            datatype.__del__()

    alive: weakref.WeakValueDictionary[int, Owned] = weakref.WeakValueDictionary()
    MPI.COMM_SELF.Set_attr(MPI.Comm.Create_keyval(delete_fn=free_all), None)
    atexit.register(free_all)  # mpi4py's own MPI_Finalize comes too late for a callback
    return Owned


@functools.cache
def element_type(name: str, size: int) -> MPI.Datatype:
    """One that MPI does not know is opaque, so that it can be moved and not summed."""
    from mpi4py import MPI

    if name in ("f2", "bfloat16"):
        return _datatypes.from_function(
            _loading.process, "ferry_float16" if name == "f2" else "ferry_bfloat16"
        )
    known: MPI.Datatype | None = MPI._typedict.get(name)
    return known or owned_datatype()(MPI.BYTE.Create_contiguous(size).Commit())


@functools.lru_cache(maxsize=256)
def item_type(element: tuple[str, int], axes: tuple[tuple[int, int], ...], extent: int) -> MPI.Datatype:
    """Elements along these axes, each a length and a stride, with the next item `extent` bytes on."""
    from mpi4py import MPI

    levels = [MPI.Datatype(element_type(*element))]  # what is made of an owned type would be owned too
    for length, stride in reversed(axes):
        levels.append(levels[-1].Create_hvector(length, 1, stride))
    item = levels[-1].Create_resized(0, extent).Commit()
    for level in levels[1:]:
        level.Free()
    return owned_datatype()(item)


def describe(array: object) -> list[Any]:
    """A view's items are its first axis, so that a collective can deal them out to the ranks."""
    layout = layout_of(array)
    element = (layout.element, layout.element_bytes)
    axes = tuple(zip(layout.shape, layout.strides))
    dense = dense_strides(layout.shape, layout.element_bytes)
    if 0 in layout.shape or all(
        length == 1 or stride == usual for (length, stride), usual in zip(axes, dense)
    ):
        return [Memory(array, layout, math.prod(layout.shape) * layout.element_bytes), element_type(*element)]
    length, stride = axes[0]
    if stride > 0:
        return [Memory(array, layout, length * stride), item_type(element, axes[1:], stride)]
    return [Memory(array, layout, 1), item_type(element, axes, 1)]
