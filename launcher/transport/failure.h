// Why a host could not be reached, in the same words whichever transport found out.
#pragma once

#include <cstdint>
#include <string>

#include "base/problem.h"

namespace tpurun {

struct Failure {
  enum class Next : uint8_t { give_up, retry, use_openssh };
  Problem kind = Problem::none;
  std::string reason, hint;
  Next next = Next::give_up;
  bool is_silence = false;  ///< Nothing has come for the whole of Leases::silence.
};

Failure unknown_name();
Failure connect_failed(int error_number, int port);
/// sshd does this to some logins while too many others are in progress (MaxStartups).
Failure dropped_early();
Failure key_rejected(const std::string& user, const std::string& ssh_command);
Failure host_key_changed(const std::string& known_as, const std::string& file);
Failure host_key_unknown(const std::string& ssh_command);

Failure no_container(std::string_view reason);

}  // namespace tpurun
