"""Writes the manylinux wheel and the tarball for this machine's architecture to dist/.

Run it with the Python of the environment that `scripts/install-frameworks.sh wheel` makes. That has
conda-forge's compilers, which link against glibc 2.28, and the libraries that tpurun then carries.
"""

import json
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[1]
TOOLS = Path(sys.prefix)
OWN = platform.machine()
OTHER = {"x86_64": "aarch64", "aarch64": "x86_64"}[OWN]
NEWEST_GLIBC = 28
OF_GLIBC = re.compile(r"(lib(c|m|dl|rt|pthread|resolv|util)|ld-linux.*)\.so\.\d")


def tool(name: str, machine: str = OWN) -> str:
    return str(TOOLS / f"bin/{machine}-conda-linux-gnu-{name}")


def run_module(*arguments: "str | Path", env: "dict[str, str] | None" = None) -> None:
    subprocess.run([sys.executable, "-m", *arguments], check=True, env=env)


def build(folder: Path, scratch: Path) -> Path:
    # These compilers would have every program look for its libraries in this machine's environment.
    for specs in TOOLS.glob("lib/gcc/*/*/specs"):
        specs.write_text(specs.read_text().replace(f"%{{!static:-rpath {TOOLS}/lib}}", ""))
    settings = {
        "CMAKE_PREFIX_PATH": TOOLS,
        "TPURUN_CROSS_COMPILER": tool("g++", OTHER),
        "TPURUN_BUILD_RPATH": TOOLS / "lib",
    }
    env = {
        **os.environ,
        "PATH": f"{TOOLS}/bin:{os.environ['PATH']}",
        "PKG_CONFIG_PATH": str(TOOLS / "lib/pkgconfig"),
        "CXX": tool("g++"),
        # The agent's static libraries are Debian's, and so is the header-only cpp-jwt.
        "CXXFLAGS": f"-pthread -idirafter {TOOLS}/include -idirafter /usr/include",
        "CMAKE_ARGS": " ".join(f"-D{name}={value}" for name, value in settings.items()),
        "CMAKE_BUILD_PARALLEL_LEVEL": str(os.cpu_count()),
    }
    flags = ["-v", "--no-deps", "--no-build-isolation", f"-Cbuild-dir={folder}", f"--wheel-dir={scratch}"]
    run_module("pip", "wheel", *flags, REPOSITORY, env=env)
    (wheel,) = scratch.glob("*.whl")
    return wheel


def needs_of(program: Path) -> "list[str]":
    """The libraries beyond glibc. It fails for a program that needs a newer glibc than the wheel's name says."""
    headers = subprocess.check_output([tool("objdump"), "-p", program], text=True)
    newest = max(map(int, re.findall(r"GLIBC_2\.(\d+)", headers)), default=0)
    if newest > NEWEST_GLIBC or str(TOOLS) in headers:
        sys.exit(f"{program.name} needs glibc 2.{newest}, or looks for libraries in {TOOLS}")
    return [name for name in re.findall(r"NEEDED +(\S+)", headers) if not OF_GLIBC.fullmatch(name)]


def carry_libraries(prefix: Path) -> None:
    folder = prefix / "lib/tpurun"
    folder.mkdir(exist_ok=True)
    if needs := needs_of(prefix / "lib/libtpurun.so.1"):
        sys.exit(f"libtpurun needs {needs}, which a host may lack")
    # The program loads libcurl when it first needs it.
    wanted = [*needs_of(prefix / "bin/tpurun"), "libcurl.so.4"]
    for name in wanted:
        subprocess.run(
            [tool("strip"), "--strip-debug", "-o", folder / name, TOOLS / "lib" / name], check=True
        )
        wanted.extend(each for each in needs_of(folder / name) if each not in wanted)
    for record in TOOLS.glob("conda-meta/*.json"):
        package = json.loads(record.read_text())
        licences = Path(package["extracted_package_dir"], "info/licenses")
        if licences.is_dir() and any(f"lib/{name}" in package["files"] for name in wanted):
            shutil.copytree(licences, folder / "licences" / package["name"])


def main() -> None:
    dist = REPOSITORY / "dist"
    dist.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        plain = build(Path(sys.argv[1]).resolve(), scratch)
        run_module("wheel", "unpack", plain, "--dest", scratch)
        (prefix,) = scratch.glob("*/*.data/data")
        root = prefix.parents[1]
        carry_libraries(prefix)
        (record,) = root.glob("*.dist-info/WHEEL")
        record.write_text(record.read_text().replace("-linux_", f"-manylinux_2_{NEWEST_GLIBC}_"))
        run_module("wheel", "pack", root, "--dest-dir", dist)
        top = f"{root.name}-{OWN}"
        prefix.rename(scratch / top)
        subprocess.run(
            ["tar", "--owner=0", "--group=0", "-czf", dist / f"{top}.tar.gz", "-C", scratch, top], check=True
        )


main()
