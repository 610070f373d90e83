// The metadata server of a Google VM, which is the first to tell of a preemption or of maintenance.
#pragma once

#include <array>

#include "launcher/agent/work_queue.h"
#include "launcher/protocol/reports.h"

namespace tpurun::agent {

/// Empty unless this is one of Google's VMs.
std::string own_metadata_host();
/// It blocks for a few seconds at most.
Metadata read_metadata(const std::string& host);
/// From the attribute `tpu-env`. It leaves the worker and the addresses open.
SliceFacts parse_tpu_env(std::string_view text);

/// Reads the metadata again whenever a notice's key changes.
class NoticeWatch {
 public:
  NoticeWatch(std::string host, Metadata first, std::function<void(const Metadata&)> on_change);

  const Metadata& latest() const { return latest_; }
  /// The host is going down, so a notice that has been held back is due.
  void on_shutdown();
  bool has_notice() const { return latest_.notice != Problem::none; }
  void refresh(const std::function<void()>& then);
  void watch(Poller& poller);

 private:
  struct Key {
    const char* name = nullptr;
    std::string etag;
    Time next_ask{};
    WorkQueue waiting;
  };
  void await_change(Key& key);
  void take(Metadata read);
  void hold_back(Metadata& read);

  std::string host_;
  Metadata latest_;
  std::function<void(const Metadata&)> on_change_;
  std::array<Key, 2> keys_{{{"preempted"}, {"maintenance-event"}}};
  WorkQueue reading_;
  std::optional<Time> maintenance_due_;
  Time next_read_ = monotonic_now() + 1min;
};

}  // namespace tpurun::agent
