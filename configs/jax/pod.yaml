# The same program on every host of a Cloud TPU. Put your own TPU's name here.
name: jax
command: python3 train.py
tpu: my-pod
forward_env: [PATH]
