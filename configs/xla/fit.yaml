# PyTorch/XLA with one process for each chip of a TPU VM. For a script that calls torch_xla.launch or
# xmp.spawn itself, leave procs_per_node out.
name: xla
command: python3 train.py
nodes: [tpu-vm]
procs_per_node: chips
framework: xla
