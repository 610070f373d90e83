"""clang-tidy on C++ files of a finished build, but for those that have passed with these very inputs before.

    tidy.py BUILD FILE...

Nearly all of clang-tidy's time goes into the headers. So files of one folder are first tried together, as one text.
"""

import functools
import hashlib
import json
import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

TIDY = "clang-tidy-19"
ROOT = Path(__file__).resolve().parent.parent
PASSED = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tpurun-lint"
# Any directive about a macro makes the check for repeated includes start afresh.
BETWEEN_FILES = "\n#undef NEXT_FILE\n"


@dataclass(frozen=True)
class Source:
    path: Path
    flags: str
    mark: Path  # This exists once the source has passed.


@functools.cache
def digest(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).digest()


def inputs_by_object(build: Path) -> dict[str, list[Path]]:
    listing = subprocess.check_output(["ninja", "-C", build, "-t", "deps"], text=True)
    blocks = [block.splitlines() for block in listing.strip().split("\n\n")]
    return {head.partition(":")[0]: [build / line.strip() for line in rest] for head, *rest in blocks}


def sources(build: Path, names: list[str]) -> list[Source]:
    commands = {
        entry["file"]: entry["command"] for entry in json.loads((build / "compile_commands.json").read_text())
    }
    inputs = inputs_by_object(build)
    settings = subprocess.check_output([TIDY, "--version"]).splitlines()[0]
    settings += digest(ROOT / ".clang-tidy") + digest(ROOT / "tests/.clang-tidy")
    found = []
    for path in (ROOT / name for name in names):
        flags, _, rest = commands[str(path)].partition(" -o ")
        flags = flags.replace(str(ROOT), "")
        key = hashlib.sha256(settings + flags.encode() + b"".join(map(digest, inputs[rest.split()[0]])))
        found.append(Source(path, flags, PASSED / key.hexdigest()[:32]))
    return found


def tidy_as_one(build: Path, group: list[Source]) -> subprocess.CompletedProcess[str]:
    """The joined text is laid over the first file, and so gets that file's flags and settings."""
    first = str(group[0].path)
    with tempfile.TemporaryDirectory() as folder:
        joined, overlay = Path(folder, "joined"), Path(folder, "overlay")
        joined.write_text(BETWEEN_FILES.join(source.path.read_text() for source in group))
        laid = {"type": "file", "name": first, "external-contents": str(joined)}
        overlay.write_text(json.dumps({"version": 0, "use-external-names": False, "roots": [laid]}))
        words = [
            TIDY,
            f"-p={build}",
            "--quiet",
            "--extra-arg=-Wno-everything",
            f"--vfsoverlay={overlay}",
            first,
        ]
        return subprocess.run(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)


def passes(build: Path, group: list[Source]) -> bool:
    result = tidy_as_one(build, group)
    if result.returncode == 0:
        for source in group:
            source.mark.touch()
        return True
    if len(group) == 1:
        print(result.stdout, flush=True)
        return False
    # Two files may only have clashed, by a private name that both use. What counts is how a file does alone.
    half = len(group) // 2
    results = [passes(build, part) for part in (group[:half], group[half:])]
    return all(results)


def main() -> int:
    build = Path(sys.argv[1]).resolve()
    PASSED.mkdir(parents=True, exist_ok=True)
    groups: dict[tuple[Path, str], list[Source]] = defaultdict(list)
    for source in sources(build, sys.argv[2:]):
        if not source.mark.exists():
            groups[source.path.parent, source.flags].append(source)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(
            pool.map(functools.partial(passes, build), sorted(groups.values(), key=len, reverse=True))
        )
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
