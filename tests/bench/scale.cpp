// A whole job on modelled hosts, through the real supervisor, variables, codec and channel.
// Each host's reports come at a moment of their own, which is the most work for the supervisor.
//   scale-bench HOSTS    prints the CPU time in seconds and the peak memory in MB
#include <fmt/format.h>

#include <map>
#include <utility>

#include "base/file.h"
#include "base/overloaded.h"
#include "launcher/protocol/channel.h"
#include "launcher/protocol/codec.h"
#include "launcher/supervisor/supervisor.h"
#include "resolver/frameworks/environment.h"

namespace tpurun {
namespace {

/// From one end to the other, with its acknowledgement.
std::string carry(const std::string& message, Channel& from, Channel& to) {
  const auto flush = [](Channel& a, Channel& b) {
    b.feed(a.unsent());
    a.mark_sent(a.unsent().size());
  };
  from.post(message);
  flush(from, to);
  std::string received(to.next().value_or(""));
  to.beat();
  flush(to, from);
  from.next();
  return received;
}

class Cluster {
 public:
  explicit Cluster(const Plan& plan) : plan_(plan), ours_(plan.hosts.size()), theirs_(plan.hosts.size()) {}

  std::optional<Ending> run() {
    for (int host = 0; std::cmp_less(host, plan_.hosts.size()); ++host) later(host, 0s, LinkChanged{host});
    while (!done_) {
      const Time next = std::min(agenda_.empty() ? kNever : agenda_.begin()->first,
                                 supervisor_.deadline().value_or(kNever));
      now_ = std::max(next, now_ + supervisor_.pace());
      while (!agenda_.empty() && agenda_.begin()->first <= now_)
        supervisor_.observe(agenda_.extract(agenda_.begin()).mapped(), now_);
      for (const Action& action : supervisor_.decide(now_)) carry_out(action);
    }
    return supervisor_.ending();
  }

 private:
  /// The hosts answer within two seconds of each other.
  void later(int host, Duration delay, Event event) {
    agenda_.emplace(now_ + delay + Duration(host % 2000), std::move(event));
  }

  void report(int host, Duration delay, const Report& message) {
    const auto index = static_cast<size_t>(host);
    later(host, delay, FromAgent{host, decode_report(carry(encode(message), theirs_[index], ours_[index]))});
  }

  void send(int host, const Order& order) {
    const auto index = static_cast<size_t>(host);
    const std::string address = fmt::format("10.0.{}.{}", host / 256, host % 256);
    std::visit(
        Overloaded{
            [&](const Prepare&) {
              report(host, 0s,
                     Prepared{.network = address,
                              .addresses = {{"eth0", address}},
                              .workers = 1,
                              .master_port = 1,
                              .worker_ports = {2}});
            },
            [&](const Probe& probe) { report(host, 0s, Probed{{{probe.addresses[0], address, "eth0"}}}); },
            [&](const Start& start) {
              report(host, 0s, Started{start.task, 1});
              report(host, 1s, Activity{start.task, {{.pid = 1, .name = "python", .busy = true}}});
              report(host, 60s, Exited{start.task});
              report(host, 60s, Emptied{start.task});
            },
            [&](const Quit&) { later(host, 0s, LinkChanged{host, LinkState::closed}); },
            [](const auto&) {},
        },
        decode_order(carry(encode(order), ours_[index], theirs_[index])));
  }

  void carry_out(const Action& action) {
    if (const auto* order = std::get_if<Send>(&action)) send(order->host, order->order);
    if (const auto* launch = std::get_if<Launch>(&action)) {
      Start order = launch->order;
      order.variables =
          worker_variables({plan_, supervisor_.layout(), static_cast<size_t>(launch->host), 0}, hosts_);
      send(launch->host, order);
    }
    done_ = done_ || std::holds_alternative<Over>(action);
  }

  const Plan& plan_;
  std::string hosts_ = folded_hosts(plan_);
  Supervisor supervisor_{plan_, "scale"};
  std::vector<Channel> ours_, theirs_;
  std::multimap<Time, Event> agenda_;
  Time now_{};
  bool done_ = false;
};

int measure(int64_t hosts) {
  Plan plan{.command = {"true"}, .frameworks = {}};
  for (int64_t i = 0; i < hosts; ++i) plan.hosts.push_back({.name = fmt::format("node{:04}", i)});
  const std::optional<Ending> ending = Cluster(plan).run();
  const std::string status = read_file("/proc/self/status").value_or("");
  const std::string_view peak_kb = words(std::string_view(status).substr(status.find("VmHWM:")))[1];
  fmt::print("{} {}\n", static_cast<double>(std::clock()) / CLOCKS_PER_SEC,
             parse_integer(peak_kb).value_or(0) / 1000);
  return ending ? ending->verdict.exit_code() : 1;
}

}  // namespace
}  // namespace tpurun

int main(int argc, char** argv) {
  try {
    return tpurun::measure(tpurun::parse_integer(argc > 1 ? argv[1] : "").value_or(4096));
  } catch (const std::exception&) {
    return 1;
  }
}
