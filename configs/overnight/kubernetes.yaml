# The same job on Kubernetes: start it with `tpurun -d kubernetes.yaml`, and come back with `tpurun attach`.
name: overnight
command: python3 trainer.py
container: huggingface/transformers-pytorch-gpu
kubernetes: {pods: 4, resources: {cpu: 2, memory: 4Gi}}
sync: .
checkpoints: ckpt/
outputs: out/
restart: 10
env: {ACCELERATE_TORCH_DEVICE: cpu}    # without this, Trainer cannot resume on several CPU hosts
