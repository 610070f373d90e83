"""The packages, the README, and hosts that have next to nothing."""

import re
import shlex
import subprocess

import pytest

from support.bed import BUILD, REPOSITORY

FILES = [
    "share/man/man1/tpurun.1.gz",
    "share/bash-completion/completions/tpurun",
    "share/zsh/vendor-completions/_tpurun",
    "share/fish/vendor_completions.d/tpurun.fish",
    "include/tpurun.h",
]


def unpack(folder):
    quickly = ["-D", "CPACK_DEBIAN_COMPRESSION_TYPE=none"]
    subprocess.run(["cpack", "-B", folder, *quickly], cwd=BUILD, check=True, capture_output=True)
    (package,) = folder.glob("*.deb")
    assert "libssh2-1" in subprocess.check_output(["dpkg-deb", "-f", package, "Depends"], text=True)
    subprocess.run(["dpkg-deb", "-x", package, folder], check=True)
    return folder / "usr"


def test_a_package_runs_a_job_with_the_checkout_hidden(network):
    """scripts/try-packages.sh does the same for the wheel and the tarball, which take a build of their own."""
    bed = network(2)
    prefix = unpack(bed.work / "package")
    assert [name for name in FILES if not (prefix / name).is_file()] == []
    page = subprocess.run(
        ["man", "--warnings", "-l", prefix / FILES[0]],
        capture_output=True,
        text=True,
        env={"PATH": "/usr/bin"},
    )
    assert "--procs-per-node" in page.stdout and page.stderr == ""

    for host in ["h0", *bed.hosts]:
        bed.as_root(host, f"[ ! -d {REPOSITORY} ] || mount -t tmpfs tmpfs {REPOSITORY}")
    run = bed.spawn(
        prefix / "bin/tpurun",
        "-H",
        "h1,h2",
        "--",
        "python3 -c 'import tpurun; tpurun.barrier(); print(tpurun.rank())'",
    )
    assert run.wait().expect(0).lines == ["[0 h1] 0", "[1 h2] 1"]


@pytest.mark.parametrize("unpacker", ["", "gzip", "zstd"])
def test_a_host_needs_only_a_shell_and_coreutils(network, unpacker):
    bed = network(1, shell="/bin/sh", sshd_config="ChrootDirectory /media")
    programs = f"sh uname id mkdir chmod head cat wc ln mv rm {unpacker}"
    bed.as_root(
        "h1",
        f"""
        mount -t tmpfs -o mode=755 tmpfs /media; cd /media; mkdir bin; mkdir -m 1777 tmp
        for name in {programs}; do
          cp -L /usr/bin/$name bin/
          cp -L --parents $(ldd /usr/bin/$name | grep -o '/[^ ]*') .
        done
        for name in proc dev; do mount --mkdir --rbind /$name $name; done
        """,
    )
    assert bed.job("tpurun-ctl barrier; echo /bin/*", workdir="/tmp").expect(0).out.count("/bin/") == len(
        programs.split()
    )


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", (REPOSITORY / "README.md").read_text(), re.DOTALL)


def test_the_readmes_commands_and_spec_work(network):
    """An installation of this build stands for the wheel."""
    bed = network(4)
    names = "".join(
        f"{bed.address(h)} {name}\n"
        for h, name in zip(bed.hosts, ["gpu1", "gpu2", "cpu01", "cpu02"], strict=True)
    )
    with bed.hosts_file("h0").open("a") as hosts:
        hosts.write(names)
    for host in bed.hosts:
        bed.as_root(host, "mount -t tmpfs tmpfs /usr/local/bin; ln -s /usr/bin/python3 /usr/local/bin/python")
    project = bed.write(
        "project/train.py",
        "import os; os.makedirs('out', exist_ok=True); open('out/model.bin', 'w').write('x')",
    ).parent
    project.chmod(0o777)

    commands = [shlex.split(line, comments=True) for line in blocks("sh")[0].splitlines()]
    assert [command[0] for command in commands] == ["pip", "tpurun", "tpurun", "make"]
    subprocess.run(
        ["cmake", "--install", BUILD, "--prefix", bed.work / "prefix"], check=True, capture_output=True
    )

    def run(*words):
        return bed.spawn("env", "-C", project, bed.work / "prefix/bin/tpurun", *words).wait().expect(0)

    run(*commands[1][1:])
    assert "on 2 hosts" in run(*commands[2][1:]).err
    run("init")
    assert "rank 0 of 1" in run("fit.yaml").out
    (project / "fit.yaml").write_text(blocks("yaml")[0])
    assert "4 workers on 4 hosts" in run("fit.yaml").err
    assert (project / "out/model.bin").read_text() == "x"

    # The other examples need frameworks or a cloud, and other tests run them from the same files.
    examples = sorted(path.name for path in (REPOSITORY / "configs").iterdir())
    assert run("example").lines == examples
    for name in set(examples) - {"demo"}:
        run("example", name)
        for copy in (project / name).iterdir():
            assert (
                copy.stat().st_mode & 0o100
                == (REPOSITORY / "configs" / name / copy.name).stat().st_mode & 0o100
            )
    run("mesh-master/fit.yaml")
