# A Spot slice that is created for the job, created again after each preemption, and deleted at the end.
# Start it with `tpurun -d --via HOST fit.yaml`, so that the hooks do not depend on your laptop.
command: python3 train.py
tpu: {name: spot-slice, zone: us-central2-b, wait: 1h}
sync: .
checkpoints: {path: ckpt/, here: true}
restart: 20
hooks:
  before_attempt: ./slice.sh create spot-slice us-central2-b ct6e-standard-4t 2x4 2
  after: ./slice.sh delete spot-slice us-central2-b
