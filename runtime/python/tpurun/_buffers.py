"""Finding the memory behind an array, a tensor or a buffer, without copying it."""

import ctypes
from typing import Any, NamedTuple

_TYPES = ["float32", "float64", "float16", "bfloat16", "int8", "int32", "int64", "uint8"]
_TENSOR_TYPES = {"torch." + name: code for code, name in enumerate(_TYPES)}
_FORMATS = {"f": 0, "d": 1, "e": 2, "b": 4, "i": 5, "l": 6, "q": 6, "B": 7, "c": 7}
_BFLOAT16, _INT32, BYTES = 3, 5, 7


class Memory(NamedTuple):
    address: int
    elements: int
    type: int
    size: int
    owner: object  # While it lives, the buffer cannot be resized.


class _ExportedBuffer(ctypes.Structure):
    """A Py_buffer, of which only the first field is of interest."""

    _fields_ = [("address", ctypes.c_void_p), ("rest", ctypes.c_void_p * 15)]


def _address(view: memoryview) -> int:
    if view.nbytes == 0:
        return 0
    if not view.readonly:
        return ctypes.addressof(ctypes.c_char.from_buffer(view))
    exported = _ExportedBuffer()
    ctypes.pythonapi.PyObject_GetBuffer(ctypes.py_object(view), ctypes.byref(exported), 0)
    address = int(exported.address)
    ctypes.pythonapi.PyBuffer_Release(ctypes.byref(exported))
    return address


def _typed(address: int, size: int, item_size: int, code: "int | None", owner: object) -> Memory:
    if code is None:
        return Memory(address, size, BYTES, size, owner)
    return Memory(address, size // item_size, code, size, owner)


def _no_arithmetic(name: object) -> TypeError:
    return TypeError(f"cannot reduce elements of the type {name}; the types are {', '.join(_TYPES)}")


def _of_tensor(tensor: Any, reduced: bool) -> Memory:
    if tensor.device.type != "cpu":
        raise ValueError(f"the tensor is on {tensor.device}, and tpurun works on CPU memory")
    if tensor.is_sparse or not tensor.is_contiguous():
        raise ValueError("the tensor is not contiguous; pass tensor.contiguous(), and use that afterwards")
    code = _TENSOR_TYPES.get(str(tensor.dtype))
    if code is None and reduced:
        raise _no_arithmetic(tensor.dtype)
    item_size = tensor.element_size()
    return _typed(tensor.data_ptr(), tensor.numel() * item_size, item_size, code, tensor)


def memory_of(data: Any, written: bool = True, reduced: bool = False) -> Memory:
    """Unless they are to be `reduced`, elements of an unknown type count as bytes."""
    if hasattr(data, "data_ptr"):
        return _of_tensor(data, reduced)
    # NumPy exports no buffer of ml_dtypes' bfloat16.
    is_bfloat16 = getattr(getattr(data, "dtype", None), "char", "") == "E"
    try:
        view = memoryview(data.view("uint16") if is_bfloat16 else data)
    except TypeError:
        raise TypeError(
            f"a {type(data).__name__} has no buffer; pass a NumPy array, a tensor or an array.array"
        ) from None
    if not view.c_contiguous:
        raise ValueError(
            "the buffer is not contiguous; pass numpy.ascontiguousarray(buffer), and use that afterwards"
        )
    if written and view.readonly:
        raise ValueError(
            "the buffer is read-only, and the result goes into it; pass a copy, such as a bytearray"
        )
    letter = view.format.lstrip("@=<")
    code = (
        _BFLOAT16 if is_bfloat16 else _INT32 if (letter, view.itemsize) == ("l", 4) else _FORMATS.get(letter)
    )
    if code is None and reduced:
        raise _no_arithmetic(getattr(data, "dtype", view.format))
    return _typed(_address(view), view.nbytes, view.itemsize, code, view)
