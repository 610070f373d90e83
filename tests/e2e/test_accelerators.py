"""Every chip and GPU is counted and used as the vendors' own software would. The devices are stand-ins."""

import json
import signal

import pytest

from support.devices import add_devices
from support.programs import python
from support.tools import path_with, path_with_new_torch

GPUS = ["nvidiactl", "nvidia0", "nvidia1"]
SHOW = "echo $TPURUN_RANK $TPU_VISIBLE_CHIPS $TPU_PROCESS_BOUNDS $CLOUD_TPU_TASK_ID $TORCH_TPU_TOPOLOGY"


def install(bed, host, name, script):
    bed.write(f"{name}.source", f"#!/bin/bash\n{script}\n", 0o755)
    bed.as_root(host, f"mount -t tmpfs tmpfs /usr/local/bin; cp {name}.source /usr/local/bin/{name}")


def test_nodes_that_are_tpu_vms_get_the_variables_of_their_chips(pod):
    google = pod(2)
    bed = google.bed
    for host in bed.hosts:
        add_devices(bed, host)
    assert bed.job("true", procs_per_node="chips").expect(0).warnings == ["tpu-topology"]
    assert bed.job("true", framework="torch").expect(0).warnings == ["accelerators-idle"]
    google.add_slice(["h2", "h1"])
    lines = bed.job(SHOW, "--no-prefix", procs_per_node="chips").expect(0).lines
    assert (lines[1], lines[7]) == ("1 1 2,4,1 5 2,4,1", "7 3 2,4,1 3 2,4,1")


def test_torch_gets_every_chip_and_tpu7x_a_process_for_each_device(google):
    def ranks(kind, shape, *flags):
        google.add_pod(kind=kind, addresses=["10.0.0.1", "10.0.0.2"], acceleratorConfig={"topology": shape})
        run = google.bed.run("plan", "--json", "--tpu", "my-pod", *flags, "--", "true").expect(0)
        return [rank["env"] for rank in json.loads(run.out)["ranks"]]

    torch = ranks("v6e-8", "2x4", "--set", "framework=torch")
    assert len(torch) == 8 and torch[7]["LOCAL_WORLD_SIZE"] == "4" and "MASTER_ADDR" not in torch[7]
    assert torch[7]["TORCH_TPU_SLICEBUILDER_ADDRESSES"].count(",") == 7
    seven = ranks("tpu7x-16", "2x2x2", "--procs-per-node", "chips")
    assert len(seven) == 16 and (seven[15]["TPU_PROCESS_BOUNDS"], seven[15]["TPU_VISIBLE_CHIPS"]) == (
        "2,2,2,2",
        "7",
    )


def test_a_program_on_a_tpu_that_needs_the_master_address_gets_it(network):
    bed = network(1)
    add_devices(bed, "h1", ["accel0", "accel1"])
    source = "assert 'MASTER_ADDR' not in os.environ; import torch.distributed as d; d.init_process_group('gloo'); d.barrier()"
    bed.job(python(bed, source), procs_per_node="chips", env={"PATH": path_with("torch")}).expect(0)


@pytest.mark.parametrize(
    ("devices", "script", "count"),
    [
        (
            [],
            "mount -t tmpfs x /proc/driver; for i in 0 1 2; do d=/proc/driver/nvidia/gpus/$i; mkdir -p $d; echo Device Minor: $i >$d/information; done",
            3,
        ),
        (
            ["kfd"],
            "mount -t tmpfs x /sys/class; for n in 0 64 32; do d=/sys/class/kfd/kfd/topology/nodes/$n; mkdir -p $d; echo simd_count $n >$d/properties; done",
            2,
        ),
    ],
    ids=["before the device files exist", "AMD"],
)
def test_gpus_are_counted_without_nvidias_device_files(network, devices, script, count):
    bed = network(1)
    add_devices(bed, "h1", devices)
    bed.as_root("h1", script)
    assert len(bed.job("true", procs_per_node="gpus").expect(0).states) == count


def test_status_shows_each_gpu_and_a_restart_waits_for_their_memory(network):
    bed = network(1)
    add_devices(bed, "h1", GPUS)
    # After the first attempt, it shows the memory as taken three more times.
    install(
        bed,
        "h1",
        "nvidia-smi",
        """[[ $1 = --query-gpu* ]] || exit 0
        if [ -e /tmp/failed ] && echo >>/tmp/looks && [ $(wc -l </tmp/looks) -le 3 ]; then used=9000; fi
        echo "0, 87, ${used:-256}, 81920"; echo "1, [N/A], 0, 81920" """,
    )
    command = "if [ $TPURUN_ATTEMPT = 0 ]; then touch /tmp/failed; exit 1; fi; echo up after $(wc -l </tmp/looks); sleep 1000"
    run = bed.start_job(command, restart=1).wait_for("up after 4")
    assert "h1 0 87% 256 MiB of 80 GiB" in " ".join(bed.run("status").out.replace(".0", "").split())
    run.signal(signal.SIGINT).wait()


def test_a_restart_waits_until_the_chip_is_let_go(network):
    bed = network(1)
    add_devices(bed, "h1")
    run = bed.start_job(
        "[ $TPURUN_ATTEMPT = 0 ] || exec test -e free; echo up; until [ -e held ]; do sleep 0.02; done; exit 1",
        restart=1,
    )
    run.wait_for("up")
    holder = "exec 3</dev/accel0; touch held; until [ -e release ]; do sleep 0.02; done; touch free"
    bed.as_root("h1", f"setpriv --reuid=4242 --regid=4242 --clear-groups sh -c '{holder}' >/dev/null 2>&1 &")
    run.wait_for("still waiting for h1 (devices)")
    bed.write("release", "")
    run.wait().expect(0)


def test_a_hardware_error_is_the_hosts_fault(cluster):
    bed = cluster(3)
    command = "[ $TEST_HOST != h2 ] || { echo 'RuntimeError: CUDA error: uncorrectable ECC error encountered' >&2; exit 1; }"
    report = bed.job(command, nodes=["h1", "h2"], spares=["h3"], restart=1).expect(0).report
    assert report["hosts"] == ["h1", "h3"] and report["earlier_attempts"][0]["cause"]["kind"] == "hardware"


def test_what_killed_workers_leave_in_shared_memory_goes_and_nothing_else(network):
    bed = network(1)
    bed.as_root("h1", "echo data >/dev/shm/earlier; chown 4242 /dev/shm/earlier")
    source = """
        import mmap
        if RANK == 1: wait_for("/dev/shm/ready"); sys.exit(3)
        with open("/dev/shm/nccl-abc", "w+b") as file: file.truncate(4096); mapped = mmap.mmap(file.fileno(), 0)
        earlier = open("/dev/shm/earlier"); save("/dev/shm/ready"); forever()
        """
    bed.job(python(bed, source), procs_per_node=2).expect(3)
    assert bed.as_root("h1", "ls /dev/shm").split() == ["earlier", "ready"]


def test_nccl_gets_the_interface_unless_the_host_has_its_own(network):
    bed = network(2)
    (bed.home("h2") / ".nccl.conf").write_text("NCCL_SOCKET_IFNAME=ib\n")
    assert bed.job("echo $RANK$NCCL_SOCKET_IFNAME", "--no-prefix").expect(0).lines == ["0eth0", "1"]


def test_torchrun_gives_its_workers_the_grace(here):
    source = (
        "from torch.distributed.elastic.multiprocessing import api; say(str(api.PContext.close.__defaults__))"
    )
    command = python(here, source).replace("python3", "torchrun")
    assert (
        "(None, 301)"
        in here.job(command, env={"PATH": path_with_new_torch()}, timeouts={"grace": "5m"}).expect(0).out
    )


def test_clean_spares_the_drivers_daemons(network):
    bed = network(1)
    add_devices(bed, "h1", GPUS)
    daemon = "setpriv --reuid=4242 --regid=4242 --clear-groups /tmp/nvidia-persistenced 1000"
    bed.as_root(
        "h1",
        f"cp /bin/sleep /tmp/nvidia-persistenced; {daemon} </dev/nvidia0 >/dev/null 2>&1 & until pgrep nvidia-pers; do :; done",
    )
    bed.run("clean", "-H", "h1", "--devices", "--yes").expect(0)
    assert bed.as_root("h1", "pgrep -c nvidia-pers") == "1\n"


@pytest.mark.parametrize(
    ("devices", "arguments", "present", "absent"),
    [
        (["accel0"], [], "--privileged", "--gpus"),
        (GPUS, ["--volume", "/data/nvidia:/d"], "--gpus all", "--privileged"),
        (GPUS, ["--network=lab", "--gpus", "1"], "--network=lab", "--network host"),
    ],
)
def test_the_engines_flags(network, devices, arguments, present, absent):
    bed = network(1)
    add_devices(bed, "h1", devices)
    install(bed, "h1", "docker", '[ $1 = image ] || { [ $1 != run ] || echo "$*" >/tmp/flags; exit 1; }')
    bed.job("true", container={"image": "x", "args": arguments}).expect(125)
    flags = bed.as_root("h1", "cat /tmp/flags")
    assert present in flags and absent not in flags


def test_nothing_is_lost_while_the_connection_changes_its_keys(cluster):
    bed = cluster(1, sshd_config="RekeyLimit 1M")
    run = bed.job(
        "head -c 12000000 /dev/urandom | base64 | tee /dev/stderr | md5sum >sum", "--logs", "none"
    ).expect(0)
    assert (
        bed.spawn("sh", "-c", f"md5sum <{run.directory}/rank-0.log").wait().out
        == (bed.work / "sum").read_text()
    )
    assert "redialling" not in run.err


@pytest.mark.parametrize(("percent", "code"), [(100, 0), (0, 124)])
def test_a_silent_call_that_keeps_the_gpu_busy_is_no_stall(network, percent, code):
    bed = network(1)
    add_devices(bed, "h1", ["nvidia0"])
    install(bed, "h1", "nvidia-smi", f"[[ $1 != --query-gpu* ]] || echo 0, {percent}, 9000, 81920, 40")
    bed.job("exec 3</dev/nvidia0; sleep 8", timeouts={"stall": "3s"}).expect(code)


@pytest.mark.parametrize("is_lost", [True, False])
def test_a_gpu_that_has_fallen_off_the_bus_is_the_cause(network, is_lost):
    bed = network(1)
    add_devices(bed, "h1", ["nvidia0"])
    trouble = "echo Unable to determine the device handle for GPU0000:3B:00.0: Unknown Error; exit 15"
    install(bed, "h1", "nvidia-smi", f"[ ! -e /tmp/lost ] || {{ {trouble}; }}")
    failure = "python3 -c 'raise RuntimeError(\"CUDA error: unspecified launch failure\")'"
    run = bed.job("touch /tmp/lost; " * is_lost + failure).expect(1)
    assert run.cause["kind"] == ("hardware" if is_lost else "exception")
