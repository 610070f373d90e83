"""Collectives among a group of ranks."""

import ctypes
import os
from typing import Any, Sequence

from tpurun import _job
from tpurun._buffers import Memory, memory_of
from tpurun._library import check, library

_OPERATIONS = {"sum": 0, "product": 1, "prod": 1, "min": 2, "max": 3, "average": 4, "avg": 4, "mean": 4}


def _operation(name: str) -> int:
    if name.lower() not in _OPERATIONS:
        raise ValueError(f"op must be sum, product, min, max or average, not {name!r}")
    return _OPERATIONS[name.lower()]


class Group:
    """Every rank must make the same collective calls in the same order. Ranks count within the group."""

    def __init__(self, rank: int, size: int, handle: "int | None" = None) -> None:
        self.rank, self.size = rank, size
        self._handle = handle  # None is the world.
        self._closed = False

    @classmethod
    def join(cls, name: str, rank: int, size: int, job_ranks: "Sequence[int] | None" = None) -> "Group":
        """Waits until `size` processes have joined under this name. They need not be one for each worker."""
        if (rank, size) == (0, 1):
            return cls(rank, size)
        handle = ctypes.c_void_p()
        ranks = None if job_ranks is None else (ctypes.c_int * size)(*job_ranks)
        check(library().tpurun_group_join(name.encode(), rank, size, ranks, ctypes.byref(handle)))
        return cls(rank, size, handle.value)

    def close(self) -> None:
        """Frees the group's connections. No call may be in progress."""
        if self._handle is not None and not self._closed:
            self._closed = True
            library().tpurun_group_leave(self._handle)

    def set_timeout(self, seconds: float) -> None:
        """A call fails once it has waited this long without progress; 0 is no limit."""
        self._call("tpurun_group_set_timeout", seconds)

    def abort(self) -> None:
        """Fails the group's calls on every rank."""
        if self.size > 1 and not self._closed:
            library().tpurun_group_abort(self._handle)

    def barrier(self) -> None:
        self._call("tpurun_barrier")

    def all_reduce(self, buf: Any, op: str = "sum") -> None:
        """`op` is sum, product, min, max or average. Every rank gets the same bits."""
        data = memory_of(buf, reduced=True)
        self._call("tpurun_all_reduce", data.address, data.elements, data.type, _operation(op))

    def reduce(self, buf: Any, op: str = "sum", root: int = 0) -> None:
        """Only the root's buffer changes."""
        data = memory_of(buf, written=root == self.rank, reduced=True)
        self._call(
            "tpurun_reduce", data.address, data.elements, data.type, _operation(op), self._member(root)
        )

    def broadcast(self, buf: Any, root: int = 0) -> None:
        data = memory_of(buf)
        self._call("tpurun_broadcast", data.address, data.elements, data.type, self._member(root))

    def all_gather(self, out: Any, buf: Any) -> None:
        """`out` gets every rank's `buf`, one after the other."""
        output, data = self._pair(out, buf)
        self._require_blocks("out", output, data.elements)
        self._call("tpurun_all_gather", output.address, data.address, data.elements, data.type)

    def reduce_scatter(self, out: Any, buf: Any, op: str = "sum") -> None:
        """`buf` has a block for each rank, and `out` gets the reduction of this rank's blocks."""
        output, data = self._pair(out, buf, reduced=True)
        self._require_blocks("buf", data, output.elements)
        self._call(
            "tpurun_reduce_scatter", output.address, data.address, output.elements, data.type, _operation(op)
        )

    def all_to_all(
        self,
        out: Any,
        buf: Any,
        out_sizes: "Sequence[int] | None" = None,
        sizes: "Sequence[int] | None" = None,
    ) -> None:
        """Block i of `buf` goes to rank i. Blocks are equal, unless both lists give their sizes in bytes."""
        output, data = self._pair(out, buf)
        if out_sizes is None and sizes is None:
            count = data.elements // self.size
            self._require_blocks("buf", data, count)
            self._require_blocks("out", output, count)
            self._call("tpurun_all_to_all", output.address, data.address, count, data.type)
        else:
            self._call(
                "tpurun_all_to_all_uneven",
                output.address,
                self._counts(output, out_sizes),
                data.address,
                self._counts(data, sizes),
                data.type,
            )

    def send(self, buf: Any, to: int, tag: int = 0) -> None:
        """Messages to one rank arrive in order. A large one waits for its `recv`."""
        data = memory_of(buf, written=False)
        self._call("tpurun_send", data.address, data.elements, data.type, self._peer(to), tag)

    def recv(self, buf: Any, source: int, tag: int = 0) -> None:
        data = memory_of(buf)
        self._call("tpurun_recv", data.address, data.elements, data.type, self._peer(source), tag)

    def _call(self, function: str, *arguments: Any) -> None:
        if self._closed:
            raise ValueError("the group has been closed")
        if self.size > 1:
            check(getattr(library(), function)(self._handle, *arguments))

    def _pair(self, out: Any, buf: Any, reduced: bool = False) -> "tuple[Memory, Memory]":
        """In a group of one, each collective with an output is this copy."""
        output, data = memory_of(out, reduced=reduced), memory_of(buf, written=False, reduced=reduced)
        if output.type != data.type:
            raise TypeError("out and buf must have elements of one type")
        if self.size == 1 and output.size == data.size:
            ctypes.memmove(output.address, data.address, data.size)
        return output, data

    def _require_blocks(self, name: str, whole: Memory, count: int) -> None:
        if whole.elements != count * self.size:
            raise ValueError(
                f"{name} has {whole.elements} elements, and must have {self.size} blocks of {count}"
            )

    def _counts(self, whole: Memory, sizes: "Sequence[int] | None") -> Any:
        item_size = whole.size // whole.elements if whole.elements else 1
        if (
            sizes is None
            or len(sizes) != self.size
            or sum(sizes) != whole.size
            or any(size < 0 or size % item_size for size in sizes)
        ):
            raise ValueError(f"the sizes {sizes} do not cut {whole.size} bytes into {self.size} blocks")
        return (ctypes.c_size_t * self.size)(*(size // item_size for size in sizes))

    def _member(self, rank: int) -> int:
        if not 0 <= rank < self.size:
            raise ValueError(f"{rank} is no rank of this group of {self.size}")
        return rank

    def _peer(self, rank: int) -> int:
        if rank == self.rank:
            raise ValueError("a rank cannot send to itself")
        return self._member(rank)


def new_group(ranks: Sequence[int]) -> Group:
    """These workers, in this order. Each of them, and no other, makes this call."""
    if _job.rank() not in ranks:
        raise ValueError(f"rank {_job.rank()} is not among {list(ranks)}; only a group's members make it")
    return Group.join("", list(ranks).index(_job.rank()), len(ranks), ranks)


# A service has a world size but no rank, and is no part of the world.
world = Group(_job.rank(), _job.world_size() if "TPURUN_RANK" in os.environ else 1)
