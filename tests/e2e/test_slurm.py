"""Jobs inside the allocations of a real Slurm."""

import pytest

from support.mpi import build
from support.programs import python
from support.slurm import Slurm
from support.waiting import wait_until


@pytest.fixture
def slurm(network):
    return Slurm(network(3))


def allocate(slurm, *flags):
    return slurm.bed.spawn("salloc", "--quiet", *flags, "tpurun", "fit.yaml").wait()


def write_spec(bed, command, **keys):
    hosts, bed.hosts = bed.hosts, []
    bed.write_spec(command, slurm=True, **keys)
    bed.hosts = hosts


def test_the_allocation_gives_the_hosts_and_their_tasks(slurm):
    bed = slurm.bed
    write_spec(bed, "echo $(hostname) $SLURM_PROCID/$SLURM_NTASKS ${SLURM_STEP_ID:+step}")
    run = allocate(slurm, "-N2", "-n3", "--cpus-per-task=2").expect(0)
    assert run.lines == ["[0 h1] h1 0/3 step", "[1 h1] h1 1/3 step", "[2 h2] h2 2/3 step"]
    assert len(allocate(slurm, "-N3", "--exclusive").expect(0).lines) == 3

    write_spec(bed, "echo ${SLURM_STEP_ID:-ssh}", transport="libssh2", procs_per_node=2)
    assert allocate(slurm, "-N1", "--ntasks-per-node=1").expect(0).lines == ["[0 h1] ssh", "[1 h1] ssh"]


def test_every_byte_passes_through_srun(slurm):
    bed = slurm.bed
    data = bytes(range(256)) * 4000
    (bed.work / "code").mkdir()
    (bed.work / "code/data").write_bytes(data)
    write_spec(bed, "cat data", sync="code")
    run = allocate(slurm, "-N2").expect(0)
    assert (run.directory / "rank-1.log").read_bytes() == data


def test_a_crashed_rank_gives_the_batch_job_its_status(slurm):
    write_spec(slurm.bed, "setsid sleep 1000 & [ $TPURUN_RANK != 2 ] || kill -SEGV $$; sleep 1000")
    run = slurm.submit("-N3").wait().expect(139)
    assert (run.cause["rank"], run.cause["host"]) == (2, "h3")


@pytest.mark.parametrize("mpi", ["mpich", "openmpi"])
def test_mpi_programs_run_in_an_allocation(slurm, mpi):
    write_spec(slurm.bed, [build(slurm.bed, mpi)], env={"UCX_TLS": "tcp,self"})
    assert allocate(slurm, "-N2", "--ntasks-per-node=2").expect(0).out.count("of 4, 2 here, sum 6") == 4


CHECKPOINTS = """
    import signal
    def checkpoint(number, _):
        say("got " + signal.Signals(number).name)
        if number == signal.SIGTERM:
            work(1)
            say("saved")
            sys.exit(0)
    signal.signal(signal.SIGTERM, checkpoint)
    signal.signal(signal.SIGUSR1, checkpoint)
    say("up")
    wait_for("go")
"""


@pytest.mark.parametrize("flags", [[], ["--signal=TERM"], ["--batch", "--signal=TERM"]])
def test_scancel_leaves_time_for_a_checkpoint_and_is_no_success(slurm, flags):
    write_spec(slurm.bed, python(slurm.bed, CHECKPOINTS), timeouts={"kill": 0})
    run = slurm.submit("-N2")
    slurm.wait_for("] up", 2)
    slurm.call("scancel", "--name=fit", *flags)
    run.wait(clean=False)
    slurm.bed.wait_until_clean()
    assert (run.report["exit_code"], run.cause["kind"]) == (143, "cancelled"), slurm.output()
    assert (slurm.output().count("got SIGTERM"), slurm.output().count("] saved")) == (2, 2), slurm.output()


def test_a_warning_signal_reaches_each_worker_once_whomever_slurm_sends_it_to(slurm):
    write_spec(slurm.bed, python(slurm.bed, CHECKPOINTS))
    run = slurm.submit("-N2")
    slurm.wait_for("] up", 2)
    slurm.call("scancel", "--name=fit", "--signal=USR1")
    slurm.wait_for("got SIGUSR1", 2)
    slurm.call("scancel", "--name=fit", "--signal=USR1", "--batch")
    slurm.wait_for("got SIGUSR1", 4)
    slurm.bed.write("go", "")
    run.wait().expect(0)
    assert slurm.output().count("got SIGUSR1") == 4


def test_nothing_is_left_in_the_allocation_after_tpurun_is_killed(slurm):
    bed = slurm.bed
    write_spec(bed, "setsid sleep 1000 & echo up; sleep 1000")
    bed.spawn("salloc", "-N2", "sh", "-c", "tpurun fit.yaml; exec tail -f /dev/null").wait_for("] up", 2)
    bed.processes("tpurun")[0].kill()
    wait_until(lambda: {p.name for p in bed.processes()} == {"salloc", "tail"}, lambda: bed.processes())


def test_outside_an_allocation_it_is_a_mistake_in_the_spec(here):
    assert "needs a Slurm allocation" in here.job("true", slurm=True).expect(2).err
    assert "needs a Slurm allocation" in here.job("true", nodes=["a"], transport="srun").expect(2).err
    here.job("true", "--local", slurm=True).expect(0)
