"""put, get and barrier, from a shell and from Python."""

from support.programs import python


def test_a_shell_and_a_python_meet(cluster):
    bed = cluster(2)
    program = python(
        bed,
        """
        import tpurun
        assert tpurun.get("a key") == "grüß $x\\n".encode() and tpurun.get("large") == bytes(1 << 20)
        tpurun.put("answer", "42")
        for i in range(3):
            save(f"before{i}")
            tpurun.barrier()
        """,
    )
    run = bed.job(
        f"""
        [ $TPURUN_RANK = 0 ] && exec {program}
        echo 'grüß $x' | tpurun-ctl put 'a key' -
        head -c 1048577 /dev/zero | tpurun-ctl put large - || true
        head -c 1048576 /dev/zero | tpurun-ctl put large -
        for i in 0 1 2; do tpurun-ctl barrier; test -e before$i; done
        echo "$(tpurun-ctl get answer)"
        """
    ).expect(0)
    assert run.lines == ["[1 h2] 42"] and "at most 1 MiB" in run.err
    assert "grüß" not in (run.directory / "events.jsonl").read_text()


def test_a_wait_that_cannot_be_met_fails_and_names_the_rank(cluster):
    bed = cluster(3)
    run = bed.job("[ $TPURUN_RANK = 1 ] || tpurun-ctl barrier").expect(1)
    assert (run.cause["kind"], run.cause["rank"]) == ("left-early", 1)
    assert "barrier #1 lost its peer: rank 1 on h2 has exited" in run.err
    assert (
        "all others have exited without putting it"
        in bed.job("[ $TPURUN_RANK != 1 ] || tpurun-ctl get key").expect(1).err
    )


def test_a_stall_says_who_has_arrived_where(here):
    command = "tpurun-ctl barrier; case $TPURUN_RANK in 2) sleep 1000;; 3) tpurun-ctl get model;; *) tpurun-ctl barrier;; esac"
    run = here.job(command, procs_per_node=4, timeouts={"stall": "2s"}).expect(124)
    assert (
        "ranks 0-1 wait in barrier #2 for ranks 2-3; rank 3 waits for the key `model`" in run.cause["message"]
    )
    assert run.cause["rank"] == 2


def test_a_caller_that_gives_up_has_not_arrived(here):
    command = """
        if [ $TPURUN_RANK = 0 ]; then timeout 0.2 tpurun-ctl barrier || tpurun-ctl put gave-up yes; tpurun-ctl get late
        else tpurun-ctl get gave-up; timeout 0.5 tpurun-ctl barrier || tpurun-ctl put late no; fi
        """
    assert here.job(command, procs_per_node=2).expect(0).lines == ["[0 localhost] no", "[1 localhost] yes"]


def test_a_service_can_put_but_is_no_part_of_a_barrier(here):
    service = {"command": "tpurun-ctl barrier || tpurun-ctl put port 6006; sleep 1000"}
    assert (
        here.job("tpurun-ctl get port", "--no-prefix", "--logs", "0", services=[service]).expect(0).out
        == "6006"
    )
