"""A real Slurm on a bed: munged and slurmctld on h1, and a slurmd on every host."""

import shutil

from support.tools import skip
from support.waiting import wait_until


class Slurm:
    def __init__(self, bed):
        if not shutil.which("slurmctld", path="/usr/sbin"):
            skip("needs Slurm")
        self.bed = bed
        folder = bed.root / "slurm"
        folder.mkdir()
        (folder / "slurm.conf").write_text(self._configuration(folder))
        bed.extra_environment["SLURM_CONF"] = str(folder / "slurm.conf")
        quietly = "</dev/null >/dev/null 2>&1"
        bed.as_root(
            "h1",
            f"""
            cd {folder}; head -c 128 /dev/urandom >key; chmod 600 key
            munged --force --key-file $PWD/key --socket $PWD/munge --pid-file /run/munged.pid \
              --log-file $PWD/munged.log --seed-file /run/munged.seed {quietly}
            slurmctld -f $PWD/slurm.conf {quietly}
            """,
        )
        for host in bed.hosts:
            bed.as_root(host, f"slurmd -f {folder}/slurm.conf {quietly}")
        wait_until(
            lambda: self.call("sinfo", "-hN", "-p", "all", "-t", "idle").count("idle ") == len(bed.hosts),
            "Slurm",
        )

    def _configuration(self, folder):
        settings = f"""
            ClusterName=bed SlurmctldHost=h1 SlurmUser=root AuthInfo=socket={folder}/munge
            StateSaveLocation={folder}/state SlurmdSpoolDir=/run/slurmd MailProg=/bin/true
            SlurmctldPidFile=/run/slurmctld.pid SlurmdPidFile=/run/slurmd.pid
            SlurmctldLogFile={folder}/slurmctld.log SlurmdLogFile={folder}/slurmd-%n.log
            ProctrackType=proctrack/linuxproc TaskPlugin=task/none MpiDefault=none
            SelectType=select/cons_tres SelectTypeParameters=CR_CPU SlurmdParameters=config_overrides
            SchedulerParameters=batch_sched_delay=0,sched_min_interval=0 KillWait=60
            PreemptType=preempt/partition_prio PreemptMode=CANCEL
        """.split()
        nodes = f"h[1-{len(self.bed.hosts)}]"
        partitions = ["all Default=YES", "urgent PriorityTier=2", "short MaxTime=5"]
        lines = [f"NodeName={nodes} CPUs=4", *(f"PartitionName={each} Nodes={nodes}" for each in partitions)]
        return "\n".join([*settings, *lines, ""])

    def call(self, *command):
        return self.bed.spawn(*command).wait(clean=False).out

    def jobs(self):
        return self.call("squeue", "--noheader", "--format=%j").split()

    def submit(self, *flags):
        """Its result is that of a batch script which runs fit.yaml."""
        script = self.bed.write("job.sh", "#!/bin/sh\nexec tpurun fit.yaml >>job.out 2>&1\n")
        return self.bed.spawn("sbatch", "--wait", "--job-name=fit", *flags, script)

    def output(self):
        path = self.bed.work / "job.out"
        return path.read_text() if path.exists() else ""

    def wait_for(self, text, count):
        wait_until(lambda: self.output().count(text) >= count, lambda: f"{text!r} in {self.output()}")
