# Training that finishes and then hangs on the mesh master. Run ./fit.sh by itself to see the hang.
command: ./fit.sh
