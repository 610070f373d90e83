"""A job moves if the program that its worker waits for gets anywhere, and a bystander does not keep it alive."""

import pytest

from support.bed import require_py_spy
from support.programs import python
from support.tools import path_with

QUICK = {"timeouts": {"stall": "4s", "kill": "1s"}, "finish": {"linger": "1s"}}
EACH_STEP = "for i in range(16): {}; time.sleep(0.5)"
APPEND = "open('results', 'a').write(f'{i}\\n')"
DOWNLOAD = """
import socket
server = socket.create_server(("127.0.0.1", 0))
client = socket.create_connection(server.getsockname())
def send(line=server.accept()[0]):
    for _ in range(16): line.send(bytes(1500)); time.sleep(0.5)
    line.close()
threading.Thread(target=send).start()
while client.recv(4096): pass
"""
# It prints its figures from the start, beside a main thread that trains for two seconds.
CHATTER = """
import queue, random
def watch():
    while True: say(f"gpu {random.randrange(100)}% memory {random.random()}"); time.sleep(0.3)
threading.Thread(target=watch, daemon=True).start()
"""
POLLER = """
def poll():
    while True: end = time.thread_time() + 0.008; [*iter(lambda: time.thread_time() < end, False)]; time.sleep(0.09)
threading.Thread(target=poll, daemon=True).start()
"""
TRAIN = "for i in range(8): say(f'step {i}'); time.sleep(0.3)\n"
# A process that costs much to look at is looked at less often.
MANY_FILES = """
import resource
resource.setrlimit(resource.RLIMIT_NOFILE, (4096, 4096))
held = [os.open(__file__, os.O_RDONLY) for _ in range(4000)]
"""
STUCK = "import queue; queue.Queue().get()"
SLOW_THREAD = """
def score():
    for i in range(22): {}; time.sleep(0.5)
scorer = threading.Thread(target=score); scorer.start()
"""

HEALTHY = {
    "into a file": ("{} > log", EACH_STEP.format("print('step', i, flush=True)")),
    "into a pipe that is held back": ("{} | tail -1", EACH_STEP.format("say(f'step {i}')")),
    "results beside a repeated line": ("{}", EACH_STEP.format(APPEND + "; say('POST /v1/chat 200 OK')")),
    "results beside a monitor": ("vmstat 1 & {}", EACH_STEP.format(APPEND)),
    "hours of audio": ("{}", EACH_STEP.format("say(f'transcribed {i} hours of audio')")),
    "a count of retries": ("{}", EACH_STEP.format("say(f'scored {i}/40 prompts, retry: 0')")),
    "a slow download": ("{}", DOWNLOAD),
    "a thread that is joined": ("{}", SLOW_THREAD.format("say(f'scored {i}')") + TRAIN + "scorer.join()"),
    "a quiet thread that is joined": ("{}", SLOW_THREAD.format(APPEND) + TRAIN + "scorer.join()"),
    "a thread that counts up": (
        "{}",
        SLOW_THREAD.format("say(f'sent {i}/22'); i == 21 and os._exit(0)") + TRAIN + STUCK,
    ),
    "a thread that also writes": (
        "{}",
        SLOW_THREAD.format(APPEND + "; say(f'sent {i}'); i == 21 and os._exit(0)") + TRAIN + STUCK,
    ),
    "a program in the background": ("{} > log & wait", EACH_STEP.format("say(f'scored {i}')")),
}
HUNG = {
    "beside vmstat": ("vmstat 1 & {}", TRAIN + STUCK),
    "beside top": ("top -b -d 0.2 & {}", TRAIN + STUCK),
    "beside a loop": ("while sleep 0.3; do ps -e | wc -l; echo $RANDOM; done & {}", TRAIN + STUCK),
    "beside a thread": ("{}", CHATTER + TRAIN + STUCK),
    "beside a thread, into a file": ("{} > log", CHATTER + TRAIN + STUCK),
    "counting its tries": ("{}", "for i in range(999): say(f'connection refused, try {i}'); time.sleep(0.3)"),
    "retrying into a file": ("{} > log", "while True: say('no answer, retrying'); time.sleep(0.3)"),
}


@pytest.mark.parametrize("case", HEALTHY)
def test_a_slow_job_is_left_to_finish(here, case):
    script, source = HEALTHY[case]
    here.job(script.format(python(here, source)), **QUICK).expect(0)


@pytest.mark.parametrize(
    "source",
    [
        MANY_FILES + HEALTHY["results beside a repeated line"][1],
        CHATTER + TRAIN + MANY_FILES + "for _ in range(50): time.sleep(0.3)",
    ],
    ids=["writing", "polling"],
)
def test_a_slow_job_that_is_seldom_looked_at_is_not_idle(here, source):
    assert "idle" not in here.job(python(here, source), **QUICK).expect(0).warnings


@pytest.mark.parametrize("case", HUNG)
def test_a_hung_job_is_a_stall(here, case):
    script, source = HUNG[case]
    if case.startswith("beside a "):
        require_py_spy()
    assert here.job(script.format(python(here, source)), **QUICK).expect(124).cause["kind"] == "stall"


def test_a_program_that_polls_beside_a_bystander_only_draws_a_warning(here):
    poll = "while not os.path.exists('go'): time.sleep(0.3)"
    run = here.start_job(python(here, CHATTER + TRAIN + poll), **QUICK)
    run.wait_for("has printed nothing new")
    here.write("go", "")
    assert run.wait().expect(0).warnings == ["silent"]


@pytest.mark.parametrize("bystander", [POLLER, CHATTER], ids=["polling", "printing"])
def test_a_bystander_does_not_hide_a_wait_for_the_mesh(cluster, bystander):
    bed = cluster(2)
    # A line that follows before tpurun has looked may be the main thread's, so the bystander holds its tongue.
    wait = "loud, say = say, len; time.sleep(0.1); mesh_line(); time.sleep(2); say = loud; forever()"
    source = bystander + TRAIN + f"if RANK == 0: save(); {wait}"
    assert bed.job(python(bed, source)).expect(0).warnings == ["mesh-wait"]


@pytest.mark.parametrize("bystander", [POLLER, CHATTER], ids=["polling", "printing"])
def test_a_bystander_does_not_hide_a_rank_that_is_stuck(cluster, bystander):
    require_py_spy()
    bed = cluster(2)
    source = "import torch.distributed as dist; dist.init_process_group('gloo')" + bystander + TRAIN
    command = python(bed, source + f"if RANK == 1: {STUCK}\ndist.barrier()")
    assert (
        bed.job(command, env={"PATH": path_with("torch")}, timeouts={"stall": "8s"}).expect(124).cause["rank"]
        == 1
    )


def test_a_file_that_training_came_after_is_no_sign_of_its_end(cluster):
    bed = cluster(2)
    source = "save('args.json')\n" + TRAIN + "if RANK == 0: mesh_line(); forever()"
    bed.job(python(bed, source), **QUICK).expect(124)
