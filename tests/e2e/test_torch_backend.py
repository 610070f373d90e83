"""init_process_group("tpurun")."""

import re

import pytest

from support.programs import python
from support.tools import path_with_new_torch


def torch_job(bed, source, **keys):
    prelude = "\n        import torch, torch.distributed as dist\n"
    return bed.job(python(bed, prelude + source), env={"PATH": path_with_new_torch()}, **keys)


def test_ddp_trains_to_the_same_loss_as_with_gloo(cluster):
    bed = cluster(2)
    bed.copy_example("ddp")
    results = {}
    for backend in ["gloo", "tpurun"]:
        run = bed.run(
            "fit.yaml",
            "-H",
            "h1:2,h2:1",
            "--",
            f"python3 train.py --backend {backend}",
            env={"PATH": bed.path(path_with_new_torch())},
        ).expect(0)
        results[backend] = [
            float(x) for line in run.lines for x in re.findall(r"(?:loss|sum to) (\S+)", line)
        ]
        assert len(set(re.findall(r"sum to (\S+)", run.out))) == 1
    assert len(results["gloo"]) == 18 and results["tpurun"] == pytest.approx(results["gloo"], abs=2e-4)


def test_every_call_gives_what_gloo_gives(cluster):
    source = """
        def exercise(group):
            n, me, ranks = group.size(), group.rank(), dist.get_process_group_ranks(group)
            def data(count=2): return torch.arange(count * 3.0).reshape(count, 3) + me
            def blanks(): return [torch.zeros(2, 3) for _ in range(n)]
            for op in [dist.ReduceOp.SUM, dist.ReduceOp.MAX, dist.ReduceOp.MIN, dist.ReduceOp.PRODUCT]:
                for x in [data(), data().t(), data().long(), data().bfloat16(), data()[0, 0]]:
                    dist.all_reduce(x, op, group); yield x
            x = torch.tensor([me == 0, False]); dist.all_reduce(x, dist.ReduceOp.MAX, group); yield x
            x = data(); dist.broadcast(x, ranks[-1], group); yield x
            x = data(); dist.reduce(x, ranks[-1], group=group); yield x if me == n - 1 else None
            xs = blanks(); dist.all_gather(xs, data(), group); yield xs
            x = torch.zeros(2 * n, 3); dist.all_gather_into_tensor(x, data(), group); yield x
            x = data(); dist.reduce_scatter_tensor(x, data(2 * n), group=group); yield x
            x = data(); dist.reduce_scatter(x, list(data(2 * n).chunk(n)), group=group); yield x
            x = data(n); dist.all_to_all_single(x, data(n), group=group); yield x
            x = data(n * (me + 1)); dist.all_to_all_single(x, data(n * (n + 1) // 2), [me + 1] * n, list(range(1, n + 1)), group); yield x
            xs = blanks(); dist.gather(data(), xs if me == 0 else None, ranks[0], group); yield xs
            x = data(); dist.scatter(x, list(data(2 * n).chunk(n)) if me == 0 else None, ranks[0], group); yield x
            objects = [None] * n; dist.all_gather_object(objects, {"from": "x" * me}, group); yield objects
            dist.broadcast_object_list(objects, ranks[-1], group); yield objects
            objects = [None] * n; dist.gather_object(me, objects if me == 0 else None, ranks[0], group); yield objects
            got = [None]; dist.scatter_object_list(got, list("abc")[:n], ranks[0], group); yield got
            x, large = torch.zeros(2_000_000), torch.full([2_000_000], float(me))
            ring = [dist.P2POp(dist.isend, large, ranks[(me + 1) % n], group), dist.P2POp(dist.irecv, x, ranks[me - 1], group)]
            for work in dist.batch_isend_irecv(ring): work.wait()
            yield x.sum()
            xs = [data() * i for i in range(20)]
            works = [dist.all_reduce(x, group=group, async_op=True) for x in xs]
            dist.barrier(group)
            yield works[-1].get_future().wait()[0], [work.wait() for work in works], xs

        dist.init_process_group("tpurun")
        assert dist.get_backend() == "tpurun"
        for ranks in [[0, 1, 2], [0, 2]]:
            ours, gloo = dist.new_group(ranks), dist.new_group(ranks, backend="gloo")
            for i, (got, expected) in enumerate(zip(exercise(ours), exercise(gloo)) if RANK in ranks else []):
                if "tensor" in str(expected): torch.testing.assert_close(got, expected, msg=f"{i}: {got} {expected}")
                else: assert got == expected, (i, got, expected)
        dist.destroy_process_group()
        """
    bed = cluster(2)
    torch_job(bed, source, nodes=[{"address": "h1", "procs": 2}, "h2"]).expect(0)


def test_a_call_in_the_background_overlaps_and_its_error_reaches_ddp(here):
    source = """
        import signal; signal.signal(signal.SIGTERM, signal.SIG_IGN)
        dist.init_process_group("tpurun")
        x = torch.ones(1)
        if RANK == 1: wait_for("returned")
        work = dist.all_reduce(x, async_op=True)
        if RANK == 0: assert not work.is_completed(); save("returned")
        assert work.wait() and x == 2
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
        if RANK == 0: model(torch.ones(4)).sum().backward(); say("stepped")
        """
    run = torch_job(here, source, procs_per_node=2).expect(1)
    assert (run.cause["kind"], run.cause["rank"]) == ("left-early", 1) and "stepped" not in run.out
    assert "lost its peer: rank 1 on localhost" in run.err


def test_spawned_processes_form_a_group_and_a_timeout_is_kept(here):
    source = """
        def main(rank):
            import datetime
            dist.init_process_group("tpurun", rank=rank, world_size=2)
            x = torch.ones(1); dist.all_reduce(x); say(f"sum {x.item()}")
            hasty = dist.new_group(timeout=datetime.timedelta(seconds=1))
            dist.barrier(hasty) if rank == 0 else forever()
        if __name__ == "__main__": torch.multiprocessing.spawn(main, nprocs=2)
        """
    run = torch_job(here, source).expect(1)
    assert run.out.count("sum 2.0") == 2 and "timed out in barrier #1 after 1" in run.err
