// From the command line to a plan, with Google's help where the job names a TPU.
#pragma once

#include "resolver/spec/resolve.h"

namespace tpurun {

class Resolution {
 public:
  /// Prints the errors and gives nothing if the request is wrong.
  static std::optional<Resolution> read(Request request);

  /// Without hosts if those are a TPU's.
  const Plan& draft() const { return draft_.plan; }
  /// Those of this machine's files that the spec names for finding the hosts, and those for logging in to
  /// them.
  Strings host_files() const;
  Strings key_files() const;
  bool names_tpu() const { return draft_.spec.tpu.has_value(); }
  bool forwards_ports() const { return !draft_.spec.ports.empty(); }
  const Request& request() const { return draft_.request; }
  /// Reads the hostfile and looks for the key again, which a hook may have changed. Throws TpuError.
  void read_hosts_again();
  // These block, and throw TpuError and Interrupted.
  Plan find_plan(const Remark& remark) const;
  /// For a command that treats the spares like any other host.
  Plan find_all_hosts(const Remark& remark) const;
  /// May log in to the chief for the versions that it has. Switches nothing unless `may_switch`.
  void match_runtime(const Plan& plan, bool may_switch, const Remark& remark) const;

  TpuFate fate_of(const Tpu& tpu, Duration persistence) const { return google().fate_of(tpu, persistence); }
  const std::optional<Cloud>& cloud() const { return cloud_; }

 private:
  Plan find_hosts(const Remark& remark) const;
  explicit Resolution(Draft draft) : draft_(std::move(draft)) {}

  const Cloud& google() const;

  Draft draft_;
  mutable std::optional<Cloud> cloud_;
};

int exit_status_for(const TpuError& error);
/// For the commands that have no console.
void print_remark(const TpuRemark& remark);

}  // namespace tpurun
