"""Real training jobs on Gloo, in which one rank does something at one step."""

import re

from support.programs import python
from support.tools import path_with

SETUP = """
import signal, torch, torch.distributed as dist
from torch import nn
def spin():
    while True: pass
def deadlock():
    lock = threading.Lock(); lock.acquire(); lock.acquire()
def evaluate(seconds):
    end = time.time() + seconds
    with open(f"scores-{os.getpid()}", "a", buffering=1) as scores:
        while time.time() < end: work(0.1); scores.write("0.5\\n")
def mishap(step):
    if (RANK, step) == (CULPRIT, STEP): say(f"mishap at {time.time()}"); exec(MISHAP)
class Rows(torch.utils.data.Dataset):
    fetched = 0
    def __len__(self): return STEPS * int(os.environ["WORLD_SIZE"])
    def __getitem__(self, index):
        self.fetched += 1; mishap(self.fetched); time.sleep(PAUSE)
        return {"x": torch.randn(8)}
class Model(nn.Module):
    def __init__(self): super().__init__(); self.net = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 1))
    def forward(self, x): return {"loss": self.net(x).square().mean()}
"""
LOOP = """
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
rows = Rows()
for batch in torch.utils.data.DataLoader(rows, sampler=torch.utils.data.DistributedSampler(rows), num_workers=LOADERS):
    model(**batch)["loss"].backward(); optimizer.step(); optimizer.zero_grad()
dist.barrier(); dist.destroy_process_group()
"""
PROGRAMS = {
    "DDP": 'dist.init_process_group("gloo"); model = nn.parallel.DistributedDataParallel(Model())' + LOOP,
    "FSDP2": """
from torch.distributed.fsdp import fully_shard
dist.init_process_group("gloo"); model = fully_shard(Model(), reshard_after_forward=True)"""
    + LOOP,
    "Lightning": """
import lightning
class Module(lightning.LightningModule):
    def __init__(self): super().__init__(); self.model = Model()
    def training_step(self, batch, _): return self.model(**batch)["loss"]
    def configure_optimizers(self): return torch.optim.SGD(self.parameters(), lr=0.01)
trainer = lightning.Trainer(accelerator="cpu", strategy="ddp", devices=1, num_nodes=int(os.environ["WORLD_SIZE"]),
                            max_epochs=1, logger=False, enable_checkpointing=False)
trainer.fit(Module(), torch.utils.data.DataLoader(Rows(), num_workers=LOADERS))
""",
    "Trainer": """
from transformers import Trainer, TrainingArguments
arguments = TrainingArguments("/tmp/out", num_train_epochs=1, per_device_train_batch_size=1, use_cpu=True, ddp_backend="gloo",
                              save_strategy="no", report_to="none", dataloader_num_workers=LOADERS)
Trainer(Model(), arguments, train_dataset=Rows()).train()
""",
}
HANGS = {
    "sleep": "forever()",
    "spin": "spin()",
    "deadlock": "deadlock()",
    "stopped process": "os.kill(os.getpid(), signal.SIGSTOP)",
    "stuck loader": "forever()",
    "skipped collective": "dist.barrier()",  # It has left the loop early.
    "mismatched collective": "dist.broadcast(torch.ones(3), (RANK + 1) % 3)",
}
NAMED = re.compile(
    r"rank (\d+) on \w+ (?:has not entered it|is |waits for its)|disagree at [^:]*: rank (\d+) called"
)


def environment(program):
    return {"PATH": path_with({"Lightning": "lightning", "Trainer": "transformers"}.get(program, "torch"))}


def training(bed, program, mishap="pass", rank=0, step=1, steps=10**6, pause=0.02, loaders=0):
    """Returns the command."""
    settings = f"MISHAP, CULPRIT, STEP, STEPS, PAUSE, LOADERS = {mishap!r}, {rank}, {step}, {steps}, {pause}, {loaders}"
    return python(bed, settings + SETUP + PROGRAMS[program], "train.py")


def start_hang(bed, program, hang, rank, step, **keys):
    command = training(bed, program, HANGS[hang], rank, step, loaders=int(hang == "stuck loader"))
    return bed.start_job(command, env=environment(program), **keys)


def named_rank(run):
    """The first that tpurun has named; None if there is none yet."""
    found = NAMED.search(run.err)
    return found and int(found[1] or found[2])
