"""Unmodified programs of MPICH and Open MPI."""

import pytest

from support.mpi import build, require_open_mpi_4

# The bed's hosts share a kernel, and MPICH's UCX takes them for one machine.
APART = {"UCX_TLS": "tcp,self"}
both = pytest.mark.parametrize("mpi", ["mpich", "openmpi"])


def leftover_files(bed):
    return "".join(bed.as_root(host, "find /dev/shm /tmp -mindepth 1") for host in bed.hosts)


@both
def test_ranks_form_one_world(network, mpi):
    bed = network(2)
    program = build(bed, mpi)
    run = bed.job([program], "-H", "h1:2,h2", env=APART).expect(0)
    said = [
        "[0 h1] rank 0 of 3, 2 here, sum 3",
        "[1 h1] rank 1 of 3, 2 here, sum 3",
        "[2 h2] rank 2 of 3, 1 here, sum 3",
    ]
    assert run.lines == said
    assert run.warnings == []


@both
@pytest.mark.parametrize(
    ("fault", "status", "kind"),
    [
        ("abort 7", 7, "mpi-abort"),
        ("abort 256", 1, "mpi-abort"),
        ("crash", 139, "signal"),
        ("exit 3", 3, "exit"),
        ("exit 0", 1, "mpi-no-finalize"),
        ("exit 0; sleep 1000", 1, "mpi-no-finalize"),
    ],
)
def test_a_failing_rank_is_named_and_gives_its_status(network, mpi, fault, status, kind):
    bed = network(2)
    run = bed.job(f"{build(bed, mpi)} {fault}", "-H", "h1:2,h2", env=APART).expect(status)
    assert (run.cause["kind"], run.cause["rank"], run.cause["host"]) == (kind, 2, "h2")
    assert leftover_files(bed) == ""


def test_a_second_program_works_with_open_mpi_and_is_explained_with_mpich(network):
    bed = network(2)
    program = build(bed, "openmpi")
    assert bed.job(f"{program}; {program}").expect(0).out.count("of 2") == 4
    program = build(bed, "mpich")
    assert "only one MPI program" in bed.job(f"{program}; {program}", env=APART).expect(141).cause["hint"]


def test_a_rank_that_never_starts_its_program_is_named(network):
    bed = network(2)
    program = build(bed, "mpich")
    run = bed.job(f"[ $TPURUN_RANK = 1 ] || {program}", env=APART).expect(1)
    assert "rank 1 on h2 exited 0, and left rank 0 waiting in MPI_Init" in run.err
    run = bed.job(f"[ $TPURUN_RANK = 0 ] || sleep 1000; {program}", env=APART, timeouts={"rendezvous": "2s"})
    assert run.expect(124).cause["rank"] == 1


def test_mpi4py_runs_and_its_exception_does_not_hang_in_finalize(network):
    require_open_mpi_4()
    bed = network(2)
    bed.write(
        "job.py",
        """
        from mpi4py import MPI
        print(MPI.COMM_WORLD.allreduce(1))
        assert MPI.COMM_WORLD.rank == 0, "bad batch"
        MPI.COMM_WORLD.barrier()
        """,
    )
    run = bed.job("/usr/bin/python3 job.py").expect(1)
    assert "[1 h2] 2" in run.lines and "rank 1 on h2 raised AssertionError: bad batch" in run.err


def test_an_mpi_that_needs_pmix_is_refused_with_the_way_out(network):
    bed = network(2)
    run = bed.job([build(bed, "openmpi5")]).expect(1)
    assert run.cause["kind"] == "mpi-unserved" and "launch: chief" in run.cause["hint"]
    bed.job([build(bed, "openmpi5")], framework="torch").expect(0)


def test_worlds_of_one_do_not_pass_in_silence(network):
    bed = network(2)
    alone = (
        f"env -u PMI_FD -u PMI_RANK -u PMI_SIZE -u MPI_LOCALNRANKS -u MPI_LOCALRANKID {build(bed, 'mpich')}"
    )
    assert bed.job(alone, framework="mpi").expect(1).cause["kind"] == "mpi-unserved"
    assert bed.job(f"timeout 6 {alone} spin || true").expect(0).warnings == ["mpi-unserved"]
