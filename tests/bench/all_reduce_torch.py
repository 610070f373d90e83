"""all_reduce.cpp's measurement through torch.distributed: the backends in turns, in the same processes."""

import sys
import time

import torch
import torch.distributed as dist


def microseconds_each(group, times, data):
    dist.barrier(group)
    began = time.perf_counter()
    for _ in range(times):
        dist.all_reduce(data, group=group)
    taken = torch.tensor([time.perf_counter() - began])
    dist.all_reduce(taken, group=group)
    return taken.item() * 1e6 / dist.get_world_size() / times


dist.init_process_group("gloo")
torch.set_num_threads(1)
groups = {"gloo": dist.group.WORLD, "tpurun": dist.new_group(backend="tpurun")}
for size in map(int, sys.argv[1:]):
    for name, group in groups.items():
        data = torch.zeros(size // 4)
        times = 1
        while microseconds_each(group, times, data) * times < 15_000:
            times *= 3
        batches = sorted(microseconds_each(group, times, data) for _ in range(3))
        if dist.get_rank() == 0:
            print(size, batches[1], name)
dist.destroy_process_group()
