"""A stock Hugging Face Trainer script: nothing in it knows of tpurun."""

import hashlib
import os

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments, set_seed
from transformers.trainer_utils import get_last_checkpoint


def main() -> None:
    set_seed(0)
    model = GPT2LMHeadModel(GPT2Config(vocab_size=64, n_positions=16, n_embd=32, n_layer=1, n_head=2))
    rows = (torch.randint(64, (2048, 1)) + torch.arange(16)) % 64
    arguments = TrainingArguments(
        "ckpt",
        max_steps=int(os.environ.get("STEPS", "40")),
        save_steps=10,
        save_total_limit=2,
        learning_rate=3e-3,
        use_cpu=True,
        ddp_backend="gloo",
        report_to="none",
    )
    trainer = Trainer(model, arguments, train_dataset=[{"input_ids": row, "labels": row} for row in rows])

    last = get_last_checkpoint("ckpt") if os.path.isdir("ckpt") else None
    print(f"starting from {last}")
    trainer.train(resume_from_checkpoint=last)
    trainer.save_model("out")
    weights = torch.nn.utils.parameters_to_vector(model.parameters()).detach()
    print(f"weights {hashlib.sha256(weights.numpy().tobytes()).hexdigest()[:16]}")


if __name__ == "__main__":
    main()
