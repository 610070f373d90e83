#include "launcher/diagnosis/evidence.h"

namespace tpurun {
namespace {

using enum KnownMessage::Class;

constexpr std::string_view kNoPythonOnTpu =
    "a remote TPU runs no Python, so Dataset.from_generator and py_function cannot work there; read the data "
    "from files, or use a TPU VM";
constexpr std::string_view kVersions =
    "the TPU's runtime version differs from the framework's; make the two match";
constexpr std::string_view kTpuHeld =
    "another process holds the TPU; `tpurun clean --devices` shows it, and frees the TPU. If it is this "
    "one's own torch_xla, which transformers imports, set USE_TORCH=False";
constexpr std::string_view kPortTaken =
    "another program has taken the port; run the job again, or leave MASTER_PORT for tpurun to pick";
constexpr std::string_view kInterface =
    "Gloo cannot use that interface or host name; unset GLOO_SOCKET_IFNAME, and tpurun sets it";
constexpr std::string_view kBadGpu =
    "that host's GPU is faulty; with `restart` and `spares`, another host takes its place";
constexpr std::string_view kSameGpu =
    "each rank must choose its own GPU, as with torch.cuda.set_device(LOCAL_RANK)";
constexpr std::string_view kNoInput =
    "a worker's stdin is empty; remove the breakpoint() or input(), or give a rank yours with --stdin {rank}";
constexpr std::string_view kRankMissing = "a rank did not arrive in time, or is stuck";

// Causes come first, since a log that has one often has its echo too.
constexpr KnownMessage kMessages[] = {
    {"uncorrectable ECC error", hardware, kBadGpu},
    {"CUDA_ERROR_ECC_UNCORRECTABLE", hardware, kBadGpu},
    {"fallen off the bus", hardware, kBadGpu},
    {"GPU is lost", hardware, kBadGpu},
    {"Unable to determine the device handle for GPU", hardware, kBadGpu},
    {"Duplicate GPU detected", cause, kSameGpu},
    {"Multiple Ranks are using the same GPU", cause, kSameGpu},
    {"no socket interface found", cause,
     "NCCL_SOCKET_IFNAME matches no interface there; unset it, and tpurun sets it"},
    {"watchdog got stuck", cause,
     "a call of CUDA or NCCL has hung in this process; look for an Xid in that host's kernel log"},
    {"No registered 'PyFunc' OpKernel", cause, kNoPythonOnTpu},
    {"No registered 'EagerPyFunc' OpKernel", cause, kNoPythonOnTpu},
    {"failed to connect to all addresses", cause, kNoPythonOnTpu, "remote target /job:localhost"},
    {"Op type not registered", cause, kVersions},
    {"registered in binary running on", cause, kVersions},
    {"num_shards is not set correctly", cause,
     "the job sees only part of the pod; name the whole pod, and leave num_shards unset"},
    {"already in use by process with pid", cause, kTpuHeld},
    {"already in use by another process", cause, kTpuHeld},
    {"libtpu.so already in used by", cause, kTpuHeld},
    {"libtpu multi-process lockfile", cause, kTpuHeld},
    {"open(/dev/vfio/", cause, kTpuHeld, "busy"},
    {"RuntimeError: Unable to initialize backend", cause,
     "JAX cannot use the platform that it was told to; check JAX_PLATFORMS and the device's library"},
    {"EADDRINUSE", cause, kPortTaken},
    {"Failed to add port to server", cause, kPortTaken},
    {"Unable to find address for:", cause, kInterface},
    {"device.cc", cause, kInterface, "rv == 0"},
    {"Number of processes must be defined", cause,
     "tpurun's Python hook did not load; do not use python -I or -E, and keep PYTHONPATH's entries"},
    {"does not match the world size", cause,
     "Lightning's devices times num_nodes must equal the number of workers"},
    {"EOF when reading a line", cause, kNoInput},
    {"BdbQuit", cause, kNoInput},
    {"killed by signal: Bus error", cause,
     "/dev/shm was probably full, and `tpurun check` shows its size; enlarge it, or use fewer data loader "
     "workers"},
    {"ModuleNotFoundError", cause,
     "install it on that host, or name the environment that has it with `activate`"},
    {"(tagged with cpu:0)", cause,
     "Trainer cannot resume on several CPU hosts unless `env` has ACCELERATE_TORCH_DEVICE: cpu"},
    {"CUDA out of memory", cause, "lower the batch size, or the workers for each GPU"},

    {"uncorrectable NVLink error", echo,
     "a peer on that host was killed, or an NVLink is faulty; look for Xid 74 in its kernel log"},
    {"CUDA error: ", cause},
    {"the ranks disagree", cause,
     "every rank must make the same collective calls in the same order, with equal types and sizes"},

    {"Unable to write to PMI_fd", cause,
     "the MPI program lost the descriptor that PMI_FD names; in Python's subprocess, pass close_fds=False"},
    {"op.preamble.length <= op.nbytes", mismatch,
     "the ranks have passed tensors of different sizes to one collective"},
    // MPICH 4.2 also says this when a rank has gone in the middle of a collective.
    {"message sizes do not match across processes", mismatch,
     "the ranks have passed buffers of different sizes to one collective"},
    {"Watchdog caught collective operation timeout", timeout, kRankMissing},
    {"dump signal from another rank", timeout, kRankMissing},
    {"dump signal due to a collective timeout", timeout, kRankMissing},
    {"Application timeout caused pair closure", timeout, kRankMissing},
    {"failed to pass monitoredBarrier", timeout, kRankMissing},
    {"we are taking the entire process down", echo},
    {"Connection closed by remote peer", echo},
    {"SLICE_FAILURE_", echo, "another worker of the slice has failed, or has missed its health checks"},
    {" lost its peer: ", echo},
    {"Timed out waiting", timeout, kRankMissing},
    {"Connection reset by remote peer", echo},
    {"Endpoint timeout", echo},
    {"Failure during collective", echo},
    {" timed out in ", timeout, kRankMissing, ", waiting for rank "},
    {"Connection closed by peer", echo},
    {"Connection reset by peer", echo},
    {"Connection was likely closed", echo},
    {"Broken pipe", echo},
    {"Socket closed", echo},
    {"remote process exited", echo},
    {"JAX distributed service detected fatal errors", echo},
    {"Shutdown barrier has failed", echo},
    {"Collective ops is aborted by", echo},
    {"stopped sending heartbeats", echo},
    {"Failed to send RPC to coordination service", echo},
    {"Failed to connect to client mesh master", echo,
     "the mesh master lives in the process with ordinal 0, which was gone or never got that far"},
    {"failed to connect to all addresses", echo,
     "it could not reach that address: check it and the firewall, and that the TPU's runtime version matches "
     "the framework's"},
    {"clients joined", timeout, kRankMissing},
    {"wait timeout after", timeout, kRankMissing},
    {"client socket has timed out", timeout, kRankMissing},

    // Last, since a process that leaves for any of the reasons above may then say this too.
    {"terminate called without an active exception", cause,
     "a native thread still ran when the program ended; in PyTorch, end the script with "
     "dist.barrier() and dist.destroy_process_group()"},
};

}  // namespace

const KnownMessage* recognise(std::string_view text) {
  return find_first(kMessages, [&](const KnownMessage& message) {
    return contains(text, message.fragment) && contains(text, message.also);
  });
}

}  // namespace tpurun
