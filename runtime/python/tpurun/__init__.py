"""What a Python worker can ask of tpurun and of its peers. Every worker has this package, with nothing installed.

Collectives work in place, without a copy, on NumPy arrays, CPU tensors and anything else that has a buffer.
Without tpurun, a program is a world of one.
"""

from tpurun._group import Group, new_group, world
from tpurun._job import barrier, done, get, heartbeat, put, rank, world_size
from tpurun._library import Error

__all__ = [
    "Error",
    "Group",
    "all_gather",
    "all_reduce",
    "all_to_all",
    "barrier",
    "broadcast",
    "done",
    "get",
    "heartbeat",
    "new_group",
    "put",
    "rank",
    "recv",
    "reduce",
    "reduce_scatter",
    "send",
    "world",
    "world_size",
]

all_gather = world.all_gather
all_reduce = world.all_reduce
all_to_all = world.all_to_all
broadcast = world.broadcast
recv = world.recv
reduce = world.reduce
reduce_scatter = world.reduce_scatter
send = world.send
