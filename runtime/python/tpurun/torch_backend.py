"""The backend behind torch.distributed.init_process_group("tpurun").

tpurun's hook registers it. Where there is no hook, as without tpurun, import this module first.
"""

import collections
from typing import Any, Callable

import torch
import torch.distributed as dist

from tpurun import _job
from tpurun._group import Group
from tpurun._torch_work import Lane, Work

_OPERATIONS = [
    (dist.ReduceOp.SUM, "sum"),
    (dist.ReduceOp.AVG, "average"),
    (dist.ReduceOp.MAX, "max"),
    (dist.ReduceOp.MIN, "min"),
    (dist.ReduceOp.PRODUCT, "product"),
]


def _operation(options: Any, tensor: Any) -> str:
    chosen = options.reduceOp if options is not None else dist.ReduceOp.SUM
    for known, name in _OPERATIONS:
        if chosen == known:
            return "max" if name == "sum" and tensor.dtype == torch.bool else name
    raise ValueError(f"the tpurun backend has no {chosen}")


def _numbers(tensor: Any) -> Any:
    return tensor.view(torch.uint8) if tensor.dtype == torch.bool else tensor


def _in_place(tensor: Any, call: Callable[[Any], None]) -> None:
    """One that is not contiguous goes through a copy."""
    if tensor.is_sparse or tensor.is_contiguous():
        call(_numbers(tensor))
        return
    staged = tensor.detach().contiguous()
    call(_numbers(staged))
    tensor.detach().copy_(staged)


def _joined(tensors: Any) -> Any:
    return _numbers(torch.cat([tensor.detach().reshape(-1) for tensor in tensors]))


def _spread(flat: Any, tensors: Any) -> None:
    for i, part in enumerate(flat.split([tensor.numel() for tensor in tensors])):
        tensors[i].detach().copy_(part.view(tensors[i].shape))


def _bytes(tensor: Any) -> int:
    return int(tensor.numel() * tensor.element_size())


class ProcessGroupTpurun(dist.ProcessGroup):  # type: ignore[misc]
    """The method names are PyTorch's. A list of one tensor is its way of passing a tensor."""

    def __init__(self, group: Group, name: str) -> None:
        super().__init__(group.rank, group.size)
        self._group = group
        self._name = name
        self._lanes: "dict[Any, Lane]" = collections.defaultdict(Lane)

    def getBackendName(self) -> str:
        return "tpurun"

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    _set_group_name = setGroupName
    group_name = property(getGroupName)

    def shutdown(self) -> None:
        for lane in self._lanes.values():
            lane.close()
        self._group.close()

    def abort(self) -> None:
        self._group.abort()

    def _submit(self, call: Callable[[], None], result: Any, options: Any) -> Work:
        return self._lanes["collectives"].submit(call, result, getattr(options, "asyncOp", True))

    def barrier(self, opts: Any = None) -> Work:
        return self._submit(self._group.barrier, [], opts)

    def allreduce(self, tensors: Any, opts: Any = None) -> Work:
        op = _operation(opts, tensors[0])

        def call() -> None:
            for tensor in tensors:
                _in_place(tensor, lambda data: self._group.all_reduce(data, op))

        return self._submit(call, tensors, opts)

    allreduce_coalesced = allreduce

    def reduce(self, tensors: Any, opts: Any) -> Work:
        op, root = _operation(opts, tensors[0]), opts.rootRank
        return self._submit(
            lambda: _in_place(tensors[0], lambda data: self._group.reduce(data, op, root)), tensors, opts
        )

    def broadcast(self, tensors: Any, opts: Any = None) -> Work:
        root = opts.rootRank if opts is not None else 0
        return self._submit(
            lambda: _in_place(tensors[0], lambda data: self._group.broadcast(data, root)), tensors, opts
        )

    def allgather(self, outputs: Any, inputs: Any, opts: Any = None) -> Work:
        def call() -> None:
            own = _joined(inputs)
            flat = own.new_empty(own.numel() * self._group.size)
            self._group.all_gather(flat, own)
            _spread(flat, outputs[0])

        return self._submit(call, outputs[0], opts)

    def allgather_into_tensor_coalesced(self, outputs: Any, inputs: Any, opts: Any = None) -> Work:
        return self._submit(lambda: self._each(outputs, inputs, self._group.all_gather), outputs, opts)

    def _allgather_base(self, output: Any, tensor: Any, opts: Any = None) -> Work:
        return self.allgather_into_tensor_coalesced([output], [tensor], opts)

    def reduce_scatter(self, outputs: Any, inputs: Any, opts: Any = None) -> Work:
        op = _operation(opts, outputs[0])
        return self._submit(
            lambda: _in_place(
                outputs[0], lambda out: self._group.reduce_scatter(out, _joined(inputs[0]), op)
            ),
            outputs,
            opts,
        )

    def reduce_scatter_tensor_coalesced(self, outputs: Any, inputs: Any, opts: Any = None) -> Work:
        op = _operation(opts, outputs[0])
        return self._submit(
            lambda: self._each(outputs, inputs, lambda out, data: self._group.reduce_scatter(out, data, op)),
            outputs,
            opts,
        )

    def _reduce_scatter_base(self, output: Any, tensor: Any, opts: Any = None) -> Work:
        return self.reduce_scatter_tensor_coalesced([output], [tensor], opts)

    def alltoall_base(
        self, output: Any, tensor: Any, output_rows: Any, input_rows: Any, opts: Any = None
    ) -> Work:
        def sizes(whole: Any, rows: Any) -> "list[int]":
            row = _bytes(whole) // max(len(whole), 1)
            return [count * row for count in rows or [len(whole) // self._group.size] * self._group.size]

        cuts = sizes(output, output_rows), sizes(tensor, input_rows)
        return self._submit(
            lambda: self._each(
                [output], [tensor], lambda out, data: self._group.all_to_all(out, data, *cuts)
            ),
            [output],
            opts,
        )

    # PyTorch 2.14's names.
    all_gather_single = _allgather_base
    reduce_scatter_single = _reduce_scatter_base
    all_to_all_single = alltoall_base

    def alltoall(self, outputs: Any, inputs: Any, opts: Any = None) -> Work:
        def call() -> None:
            data = _joined(inputs)
            flat = data.new_empty(sum(output.numel() for output in outputs))
            self._group.all_to_all(flat, data, list(map(_bytes, outputs)), list(map(_bytes, inputs)))
            _spread(flat, outputs)

        return self._submit(call, outputs, opts)

    def gather(self, outputs: Any, inputs: Any, opts: Any) -> Work:
        nobody, only_root = self._rooted(inputs[0], opts.rootRank)
        return self.alltoall(outputs[0] if opts.rootRank == self._group.rank else nobody, only_root, opts)

    def scatter(self, outputs: Any, inputs: Any, opts: Any) -> Work:
        nobody, only_root = self._rooted(outputs[0], opts.rootRank)
        return self.alltoall(only_root, inputs[0] if opts.rootRank == self._group.rank else nobody, opts)

    def send(self, tensors: Any, to: int, tag: int = 0) -> Work:
        return self._lanes["to", to].submit(
            lambda: self._group.send(_numbers(tensors[0].contiguous()), to, tag), tensors, True
        )

    def recv(self, tensors: Any, source: int, tag: int = 0) -> Work:
        return self._lanes["from", source].submit(
            lambda: _in_place(tensors[0], lambda data: self._group.recv(data, source, tag)), tensors, True
        )

    def recv_anysource(self, tensors: Any, tag: int = 0) -> Work:
        raise ValueError("the tpurun backend needs the rank to receive from")

    def _rooted(self, tensor: Any, root: int) -> "tuple[list[Any], list[Any]]":
        nobody = [tensor.new_empty(0)] * self._group.size
        return nobody, [*nobody[:root], tensor, *nobody[root + 1 :]]

    @staticmethod
    def _each(outputs: Any, inputs: Any, call: Callable[[Any, Any], None]) -> None:
        def one(output: Any, tensor: Any) -> None:
            _in_place(output, lambda out: call(out, _numbers(tensor.contiguous())))

        for i, output in enumerate(outputs):
            one(output, inputs[i])


def create(options: Any, _backend_options: Any = None) -> ProcessGroupTpurun:
    """Processes that a worker has spawned have ranks that are not tpurun's."""
    rank, size = options.group_rank, options.group_size
    ranks = list(options.global_ranks_in_group) or list(range(size))
    torch_world = dist.get_world_size() if dist.is_initialized() else size
    are_workers = torch_world == _job.world_size() and ranks[rank] == _job.rank()
    group = Group.join(
        f"torch {options.group_id} from {ranks[0]}", rank, size, ranks if are_workers else None
    )
    group.set_timeout(options.timeout.total_seconds())
    return ProcessGroupTpurun(group, options.group_id)


if not hasattr(dist.Backend, "TPURUN"):
    dist.Backend.register_backend("tpurun", create, extended_api=True, devices=["cpu"])
