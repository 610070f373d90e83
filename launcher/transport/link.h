// tpurun's side of the conversation with one agent. It survives a connection that closes or falls silent.
#pragma once

#include "launcher/protocol/channel.h"
#include "launcher/protocol/reports.h"
#include "launcher/transport/dialer.h"

namespace tpurun {

class Link : Pinned {
 public:
  struct Handlers {
    std::function<void(const Report&)> on_report;
    std::function<void(LinkState, const Failure&)> on_change;
    /// While it is false, output goes unacknowledged, which slows the workers that write it.
    std::function<bool()> has_room;
    std::function<void(const std::string& step, const std::string& progress)> on_progress = [](auto&, auto&) {
    };
  };

  Link(DialContext& context, const Host& host, std::string agent_name, Handlers handlers);
  ~Link() { hang_up(); }

  void open() { dialer_.dial(); }
  LinkState state() const { return state_; }
  /// Arrives once and in order, unless the link is lost. May be called before the link is up.
  void send(const Order& order);
  /// No handler runs afterwards.
  void hang_up();
  /// When bytes last came that were more than a heartbeat.
  Time moved_at() const { return moved_at_; }
  /// Lets held-back output flow again, if there is room for it.
  void acknowledge();

 private:
  void on_reached(std::shared_ptr<Shell> shell, std::string_view first_frames);
  void on_dial_failed(const Failure& failure);
  void on_data(std::string_view bytes);
  void on_closed();
  void tick();
  void flush();
  void change(LinkState state, const Failure& failure = {});

  const Plan& plan_;
  Handlers handlers_;
  Leases leases_;
  Dialer dialer_;
  Channel channel_;
  std::shared_ptr<Shell> shell_;
  Timer ticker_, redial_pause_;
  LinkState state_ = LinkState::dialing;
  Time last_heard_{}, moved_at_{}, last_tick_{};
  std::optional<Time> closed_at_;
  std::string redial_problem_;
  bool has_gone_ = false;
};

}  // namespace tpurun
