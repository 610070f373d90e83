"""The repository itself: what each folder may include by docs/architecture.md, and the manual's links."""

import re

from support.bed import REPOSITORY

MAY_INCLUDE = {
    "base/": ["base/"],
    "resolver/plan/": ["resolver/plan/"],
    "resolver/": ["base/", "resolver/"],
    "launcher/supervisor/": [
        "base/bucket_url.h",
        "base/text.h",
        "base/time.h",
        "base/overloaded.h",
        "resolver/plan/",
        "launcher/supervisor/",
        "launcher/diagnosis/",
        "launcher/protocol/",
        "runtime/wire.h",
    ],
    "launcher/run/": ["base/time.h", "launcher/run/", "launcher/supervisor/", "launcher/protocol/"],
    "launcher/peer/": ["base/", "launcher/peer/", "launcher/protocol/"],
    "launcher/detached/": [
        "base/",
        "launcher/checkpoint/",
        "launcher/detached/",
        "launcher/peer/",
        "launcher/protocol/",
        "launcher/record/",
        "launcher/run/",
        "launcher/supervisor/",
        "resolver/frameworks/environment.h",
    ],
    "launcher/provider/": ["base/", "resolver/", "launcher/"],
    "launcher/session/": ["base/", "resolver/plan/", "resolver/frameworks/environment.h", "launcher/"],
    "launcher/": [
        "base/",
        "resolver/plan/",
        "launcher/",
        "runtime/wire.h",
        "runtime/ctl.h",
        "runtime/worker_files.h",
        "runtime/rendezvous/framing.h",
    ],
    "runtime/collectives/": ["runtime/collectives/", "runtime/include/"],
    "runtime/": ["base/", "runtime/"],
}


def test_the_include_graph():
    checked = 0
    for path in [*REPOSITORY.glob("[!.]*/**/*.cpp"), *REPOSITORY.glob("[!.]*/**/*.h")]:
        name = str(path.relative_to(REPOSITORY))
        allowed = next((tuple(rule) for folder, rule in MAY_INCLUDE.items() if name.startswith(folder)), None)
        for included in re.findall(r'#include "(.*)"', path.read_text()) if allowed else []:
            assert included.startswith(allowed), f"{name} includes {included}"
            checked += 1
    assert checked > 100


def test_only_the_machines_ask_the_arbiter_and_only_records_restore_a_verdict():
    def folders_with(words):
        sources = [path for folder in ("cli", "launcher") for path in (REPOSITORY / folder).rglob("*.cpp")]
        return {
            str(path.parent.relative_to(REPOSITORY)) for path in sources if re.search(words, path.read_text())
        }

    assert folders_with(r"Arbiter::(weigh|settle)") == {"launcher/run", "launcher/supervisor"}
    assert folders_with("Verdict::restore") == {"launcher/record"}


def test_the_core_names_no_provider():
    core = [
        path
        for folder in ("supervisor", "run", "session", "detached")
        for path in (REPOSITORY / "launcher" / folder).rglob("*.*")
    ]
    assert (
        len(core) > 100
        and [path.name for path in core if re.search("Google|[Ss]lurm|srun|[Kk]ube", path.read_text())] == []
    )


def test_every_link_in_the_manual_leads_somewhere():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]

    links = [
        (page.name, page.parent / (path or page.name), anchor)
        for page in [REPOSITORY / "README.md", *REPOSITORY.glob("docs/*.md")]
        for path, anchor in re.findall(r"\]\((?!https:)([^#)]*)#?([^)]*)\)", page.read_text())
    ]
    assert len(links) > 100
    assert [
        link for link in links if not link[1].exists() or link[2] and link[2] not in anchors(link[1])
    ] == []
