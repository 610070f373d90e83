# Four workers on this machine fit a line together. It needs nothing but Python.
name: demo
command: python3 train.py
procs_per_node: 4
