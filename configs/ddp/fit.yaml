# PyTorch DDP on four hosts. Put your own hosts here, or try it with --local --procs-per-node 4.
name: ddp
command: python3 train.py
nodes: ["h[1-4]"]
forward_env: [PATH]
