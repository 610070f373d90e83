// The agent's two other lives, in a Kubernetes pod. protocol/pods.h says how they fit together.
#pragma once

#include "base/time.h"
#include "launcher/protocol/pods.h"

namespace tpurun::agent {

/// The pod's first process. `lock` is the hash of the key. It ends once no agent has been there for `linger`,
/// or none has come within `patience`.
int keep_door(int port, const std::string& lock, Duration patience, Duration linger);

/// Over stdin and stdout. It ends when tpurun has been silent for `timeout`.
int run_gate(int port, Duration timeout);

/// If this is a pod whose first script still waits for the agent, it is given this one. Returns false if the
/// pod is ending.
bool enter_pod();

}  // namespace tpurun::agent
