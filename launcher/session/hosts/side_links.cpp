#include "launcher/session/hosts/side_links.h"

#include "launcher/protocol/leases.h"

namespace tpurun {

SideLinks::SideLinks(Plan plan, AgentImages agents, Handlers handlers)
    : plan_(std::move(plan)), handlers_(std::move(handlers)), context_{loop_, plan_, agents, false} {
  for (size_t i = 0; i < plan_.hosts.size(); ++i) sides_.emplace_back(loop_);
}

void SideLinks::start() {
  for (size_t i = 0; i < sides_.size(); ++i) loop_.post([this, i] { dial(i); });
  thread_ = std::thread([this] { loop_.run(); });
}

void SideLinks::dial(size_t host) {
  sides_[host].is_reached = false;
  const auto hear = [this, host](const Report& report) {
    if (!is_stopping_) handlers_.on_report(host, report);
  };
  sides_[host]
      .link
      .emplace(
          context_, plan_.hosts[host], random_word(16),
          Link::Handlers{hear, [this, host](LinkState state, const Failure&) { on_link_change(host, state); },
                         [] { return true; }})
      .open();
}

void SideLinks::on_link_change(size_t host, LinkState state) {
  if (is_stopping_) return stop_if_all_gone();
  if (state == LinkState::up && !std::exchange(sides_[host].is_reached, true))
    handlers_.on_change(host, true);
  if (!is_over(state)) return;
  sides_[host].redial.set(sides_[host].is_reached ? 500ms : 15s, [this, host] { dial(host); });
  handlers_.on_change(host, false);
}

void SideLinks::send(size_t host, const Order& order) {
  if (std::optional<Link>& link = sides_[host].link; link && !is_stopping_) link->send(order);
}

void SideLinks::stop_if_all_gone() {
  if (std::ranges::all_of(sides_, [](const Side& side) { return !side.link || is_over(side.link->state()); }))
    loop_.stop();
}

void SideLinks::stop() {
  if (!thread_.joinable()) return;
  loop_.post([this] {
    is_stopping_ = true;
    for (Side& side : sides_) {
      side.redial.cancel();
      if (side.link) side.link->state() == LinkState::up ? side.link->send(Quit{}) : side.link->hang_up();
    }
    deadline_.set(kAfterQuit, [this] { loop_.stop(); });
    stop_if_all_gone();
  });
  thread_.join();
}

}  // namespace tpurun
