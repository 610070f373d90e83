# An AutoDist resource spec for two hosts without GPUs. Put your own hosts and key here, then:
#   tpurun resource_spec.yml -- python3 train.py
#   tpurun resource_spec.yml -- sh train.sh
nodes:
  - address: h1
    cpus: [0]
    chief: true
    ssh_config: conf
  - address: h2
    cpus: [0]
    ssh_config: conf
ssh:
  conf:
    key_file: ~/.ssh/rsa.pem
    shared_envs:
      EPOCHS: 300
