# An all-reduce on two CPU hosts. Put your own hosts here.
name: tensorflow
command: python3 train.py
nodes: [h1, h2]
forward_env: [PATH]
