// The programs that tpurun knows by their names in /proc.
#pragma once

#include "base/text.h"

namespace tpurun::programs {

inline bool is_one_of(std::string_view name, std::initializer_list<std::string_view> names) {
  return has(names, name);
}

inline bool is_shell(std::string_view name) {
  return is_one_of(name, {"sh", "bash", "dash", "ash", "zsh", "ksh", "mksh"});
}

/// These only pass on the lines that others write.
inline bool is_filter(std::string_view name) {
  return is_one_of(name, {"tee", "cat", "grep", "sed", "awk", "gawk", "mawk", "tr", "ts", "logger", "tail"});
}

/// These start one program, pass signals on to it, and wait for it.
inline bool is_wrapper(std::string_view name) {
  return is_one_of(name, {"timeout", "uv", "pixi", "mamba", "micromamba"});
}

/// These only wait for work that goes on elsewhere.
inline bool hides_its_work(std::string_view name) {
  return is_one_of(name, {"docker", "podman", "nerdctl", "kubectl", "sudo", "ssh", "srun"});
}

/// These only listen, but hide their sockets to protect the keys that they hold.
inline bool is_key_agent(std::string_view name) { return is_one_of(name, {"ssh-agent", "gpg-agent"}); }

}  // namespace tpurun::programs
