# The `ps` and the worker serve for ever. With a `ps`, the chief's exit is what finishes the job.
name: parameter-server
command: python3 parameter_server.py
nodes:
  - h1
  - h2
  - {address: h3, role: ps}
forward_env: [PATH]
finish: {linger: 3s}
