"""The collective runtime: its results, and its interfaces."""

import re
import subprocess

import pytest

from support.bed import BUILD, REPOSITORY
from support.programs import python
from support.tools import path_with_new_torch

EVERYTHING = """
import hashlib, numpy as np, tpurun
digest = hashlib.sha256()
def exercise(group):
    def of(rank, count, kind): return np.random.default_rng([rank, count]).integers(1, 4, count).astype(kind)
    n, me = group.size, group.rank
    for count in [0, 1, n - 1, 1001, 300_001]:
        for kind in ["f4", "f8", "f2", "i1", "i4", "i8", "u1"] if count < 2000 else ["f4", "f2"]:
            all = np.stack([of(rank, count, "f8") for rank in range(n)])
            for op, expected in dict(sum=all.sum(0), product=all.prod(0), min=all.min(0), max=all.max(0), average=all.mean(0)).items():
                data = of(me, count, kind)
                group.all_reduce(data, op)
                assert np.array_equal(data, expected.astype(kind if kind[0] == "f" else "i8").astype(kind)), (count, kind, op)
            data = of(me, count, kind)
            group.reduce(data, root=n - 1)
            assert np.array_equal(data, all.sum(0) if me == n - 1 else all[me])
            group.broadcast(data, root=n - 1)
            assert np.array_equal(data, all.sum(0))
            whole = np.empty((n, count), kind)
            group.all_gather(whole, of(me, count, kind))
            assert np.array_equal(whole, all)
            group.reduce_scatter(data, whole)
            assert np.array_equal(data, all[me] * n)
            mixed = np.empty_like(whole)
            group.all_to_all(mixed, whole + np.array(me, kind))
            assert np.array_equal(mixed, all[me] + np.arange(n)[:, None])
        noise = np.random.default_rng(me).normal(size=count).astype("f4")
        group.all_reduce(noise)
        digest.update(noise.tobytes() if group is tpurun.world else b"")
    if n > 1:
        text, heard = bytes([me]) * 5_000_000, bytearray(5_000_000)
        sender = threading.Thread(target=group.send, args=(text, (me + 1) % n))
        sender.start()
        group.barrier()
        group.recv(heard, (me - 1) % n)
        sender.join()
        assert heard == bytes([(me - 1) % n]) * 5_000_000
exercise(tpurun.world)
half = tpurun.new_group([rank for rank in reversed(range(tpurun.world_size())) if rank % 2 == RANK % 2])
exercise(half)
half.close()
say(digest.hexdigest())
"""


@pytest.mark.parametrize("slots", ["h1:1", "h1:2", "h1:3", "h1:2,h2:2", "h1:3,h2:1,h3:2"])
def test_every_collective_on_every_type(cluster, slots):
    bed = cluster(slots.count("h"))
    run = bed.job(python(bed, EVERYTHING), "-H", slots, "--no-prefix").expect(0)
    assert len(run.lines) == len(run.states) and len(set(run.lines)) == 1


def test_more_than_two_gibibytes(cluster):
    bed = cluster(2)
    source = """
        import numpy as np, tpurun
        data = np.full((1 << 31) + 5, RANK + 1, "u1")
        tpurun.all_reduce(data)
        assert data.min() == data.max() == 3
        data[-1] = RANK
        tpurun.send(data, 0) if RANK else tpurun.recv(data, 1)
        assert data[-1] == 1
        """
    bed.job(python(bed, source)).expect(0)


@pytest.mark.parametrize("command", ["python3 train.py", "sh train.sh"])
def test_linear_regression_from_an_autodist_spec(cluster, command):
    bed = cluster(2)
    bed.copy_example("regression")
    spread = bed.run("resource_spec.yml", "--no-prefix", "--", command).expect(0).lines
    alone = bed.run("resource_spec.yml", "--local", "--no-prefix", "--", command).expect(0).lines
    assert len(spread) == 2 and spread[0] == spread[1]
    weights = [[float(word) for word in line.split()[1:]] for line in (spread[0], *alone)]
    assert weights[0] == pytest.approx(weights[1], rel=1e-12) and weights[0] == pytest.approx(
        [3, -1, 2], abs=0.01
    )


def test_wrong_buffers_are_refused_and_the_group_goes_on(here):
    source = """
        import array, ml_dtypes, numpy as np, torch, tpurun
        frozen = np.ones(4); frozen.flags.writeable = False
        for call, words in [
            (lambda: tpurun.all_reduce(np.ones((4, 4))[:, 0]), "not contiguous"),
            (lambda: tpurun.all_reduce(torch.ones(4, 4).t()), "not contiguous"),
            (lambda: tpurun.all_reduce(frozen), "read-only"),
            (lambda: tpurun.broadcast(b"text"), "read-only"),
            (lambda: tpurun.all_reduce([1.0]), "a list has no buffer"),
            (lambda: tpurun.all_reduce(np.ones(2, ">f4")), "cannot reduce"),
            (lambda: tpurun.all_reduce(np.ones(2, "i2")), "cannot reduce elements of the type int16"),
            (lambda: tpurun.all_reduce(torch.ones(2, device="meta")), "CPU memory"),
            (lambda: tpurun.all_reduce(memoryview(bytearray(9))[1:].cast("d")), "not aligned"),
            (lambda: tpurun.all_reduce(np.ones(2), "xor"), "op must be"),
            (lambda: tpurun.all_gather(np.ones(7), frozen), "must have 2 blocks of 4"),
            (lambda: tpurun.all_gather(np.ones(8, "f4"), frozen), "of one type"),
            (lambda: tpurun.all_to_all(*[np.ones(2)] * 2), "overlap"),
            (lambda: tpurun.broadcast(np.ones(2), root=2), "no rank of this group"),
            (lambda: tpurun.send(frozen, RANK), "to itself"),
            (lambda: tpurun.new_group([RANK, 5]), "workers of the job"),
        ]:
            try: call()
            except (ValueError, TypeError) as error: assert words in str(error), error
            else: sys.exit(f"no error: {words}")
        for data in [array.array("i", [1, 1]), torch.ones(2, dtype=torch.bfloat16), np.ones(2, ml_dtypes.bfloat16), np.ones((1, 2))[0]]:
            tpurun.all_reduce(data)
            assert list(data) == [2, 2]
        """
    here.job(python(here, source), procs_per_node=2, env={"PATH": path_with_new_torch()}).expect(0)


def test_an_installed_library_serves_programs_that_run_without_tpurun(tmp_path):
    build = BUILD
    prefix, example = tmp_path / "prefix", REPOSITORY / "configs/regression"

    def sh(script, **env):
        return subprocess.run(
            ["bash", "-ec", script],
            cwd=tmp_path,
            env={"PATH": "/usr/bin:/bin", **env},
            check=True,
            stdout=subprocess.PIPE,
            text=True,
        ).stdout

    sh(f"cmake --install {build} --prefix {prefix}")
    (library,) = prefix.rglob("libtpurun.so.1")
    sh(f"cmake -G Ninja -S {example} -B b -DCMAKE_PREFIX_PATH={prefix}; cmake --build b")
    assert sh("b/train").startswith("weights 3.000")
    assert sh(f"python3 -B {example}/train.py", PYTHONPATH=f"{prefix}/share/tpurun/python").startswith(
        "weights 3.000"
    )
    (tmp_path / "a.c").write_text(
        "#include <tpurun.h>\nint main(void) { int x = 7; return tpurun_all_reduce(NULL, &x, 1, TPURUN_INT32, TPURUN_AVERAGE) || x != 7"
        " || tpurun_broadcast(NULL, &x, 1, TPURUN_INT32, 1) != TPURUN_INVALID; }\n"
    )
    folder = str(library.parent)
    sh(
        "cc -std=c99 -Wall -Wpedantic -Werror a.c $(pkg-config --cflags --libs tpurun); ./a.out",
        PKG_CONFIG_PATH=f"{folder}/pkgconfig",
        LD_LIBRARY_PATH=folder,
    )

    # Cloud TPU images have glibc 2.35.
    assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", sh(f"objdump -p {library}")))) <= 35
    assert "libstdc++" not in sh(f"objdump -p {library}")
    exported = {line.split()[-1].split("@")[0] for line in sh(f"nm -D --defined-only {library}").splitlines()}
    assert exported - {"TPURUN_1"} == set(
        re.findall(r"\b(tpurun_\w+)\(", (prefix / "include/tpurun.h").read_text())
    )
