# The same job on hosts that may all go at once. Put in a bucket of your own.
name: overnight
command: python3 trainer.py
nodes: ["h[1-4]"]
sync: .
setup:
  # The environment lies outside the work folder, so it serves every run until the list of packages changes.
  run: UV_PROJECT_ENVIRONMENT=~/envs/overnight uv sync --no-install-project
  when_changed: [pyproject.toml]    # and uv.lock, if you keep one
activate: source ~/envs/overnight/bin/activate
checkpoints: {path: ckpt/, to: "s3://my-bucket/{name}"}
outputs: [{path: out/, to: "s3://my-bucket/{run}"}]
restart: 10
env: {ACCELERATE_TORCH_DEVICE: cpu}    # without this, Trainer cannot resume on several CPU hosts
