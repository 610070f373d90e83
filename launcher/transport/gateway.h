// tpurun's end of the gate that protocol/pods.h describes. All of a fleet's shells in one group of pods share
// it.
#pragma once

#include <map>

#include "launcher/protocol/pods.h"
#include "launcher/transport/bootstrap.h"
#include "launcher/transport/event_loop.h"
#include "launcher/transport/shell.h"
#include "resolver/plan/plan.h"

namespace tpurun {

class Gateway : public std::enable_shared_from_this<Gateway>, Pinned {
 public:
  Gateway(EventLoop& loop, AgentImages agents) : loop_(loop), agents_(agents), ticker_(loop) {}
  ~Gateway();

  /// If the gate is not open, this opens it: in another pod, if the last has failed. Throws
  /// std::system_error.
  std::shared_ptr<Shell> open_shell(const Plan& plan, const Host& host);

 private:
  class PodShell;

  void open_gate(const Plan& plan);
  void on_data(std::string_view bytes);
  void post(const pods::Packet& packet);
  void tick();
  void fail(Failure failure);

  EventLoop& loop_;
  AgentImages agents_;
  std::shared_ptr<Shell> gate_;
  std::optional<Bootstrap> bootstrap_;  ///< Until the gate is open.
  std::string input_, waiting_;
  std::map<uint32_t, std::weak_ptr<PodShell>> shells_;
  uint32_t last_shell_ = 0;
  size_t entries_ = 0;  ///< How often the gate has been opened.
  Timer ticker_;
  Time heard_at_{}, ticked_at_{};
  Duration patience_{};
  bool has_other_pods_ = false;
};

}  // namespace tpurun
