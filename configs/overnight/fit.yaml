# A job that survives its hosts: start it with `tpurun -d fit.yaml`, and come back with `tpurun attach`.
name: overnight
command: python3 trainer.py    # or: python3 sharded.py
nodes: ["h[1-4]"]
spares: [h5, h6]
sync: .
checkpoints: ckpt/
outputs: out/
restart: 10
forward_env: [PATH]
env: {ACCELERATE_TORCH_DEVICE: cpu}    # without this, Trainer cannot resume on several CPU hosts
