"""It stands in for a training script: it counts steps, saves each, and resumes from the last."""

import os
import time
from pathlib import Path

saved = Path(f"ckpt/step-of-rank-{os.environ['TPURUN_RANK']}")
saved.parent.mkdir(exist_ok=True)
for step in range(int(saved.read_text()) if saved.exists() else 0, 3):
    time.sleep(1)
    saved.write_text(str(step + 1))
    print(f"step {step + 1}")
