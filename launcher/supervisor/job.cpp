#include "launcher/supervisor/job.h"

#include <fmt/core.h>

#include <algorithm>

#include "launcher/supervisor/policies.h"

namespace tpurun::supervision {

std::string Job::name_of(const TaskState& task) const {
  if (task.service != nullptr)
    return fmt::format("the service {} on {}", task.service->name, host_name(task.host));
  return fmt::format("rank {} on {}", task.id, host_name(task.host));
}

Finding Job::finding(std::string kind, const TaskState& task, std::string message, std::string hint) const {
  return {std::move(kind), task.service != nullptr ? std::nullopt : std::optional(task.id),
          host_name(task.host), std::move(message), std::move(hint)};
}

bool Job::due(Time time) {
  if (time > now && time < kNever && (!wake || time < *wake)) wake = time;
  return time <= now;
}

const std::vector<Answer>* Job::consult(Ask::For what, Time not_before) {
  Inquiry& inquiry = inquiries.at(static_cast<size_t>(what));
  if (!inquiry.asked || *inquiry.asked < not_before) {
    inquiry.asked = now;
    inquiry.unanswered.resize(hosts.size());
    inquiry.answers.assign(hosts.size(), {});
    for (int i = 0; i < host_count(); ++i) {
      ++inquiry.unanswered[static_cast<size_t>(i)];
      send(i, Ask{what});
    }
  }
  for (size_t i = 0; i < hosts.size(); ++i) {
    if (inquiry.unanswered[i] == 0 || !hosts[i].reachable()) continue;
    if (!due(*inquiry.asked + leases_of(plan).silence() + 30s)) return nullptr;
    hosts[i].trouble = {"host-lost", "its agent does not answer"};
    due(now + 1ms);
  }
  // A host that is gone has not said all it knew, and its loss comes first.
  return std::ranges::any_of(hosts, [](const HostState& host) { return host.trouble.has_value(); })
             ? nullptr
             : &inquiry.answers;
}

void Job::end(Outcome outcome, int exit_code, Finding cause) {
  decide(outcome, exit_code, std::move(cause));
  stop_all(*this, plan.timeouts.kill);
}

void Job::enter(Phase next) {
  phase = next;
  phase_began = now;
}

void Job::send(int host_index, Order order) {
  if (!is_over(host(host_index).link)) actions.emplace_back(Send{host_index, std::move(order)});
}

void Job::reply(Caller caller, Strings fields) {
  send(tasks[static_cast<size_t>(caller.task)].host, Reply{caller.task, caller.line, std::move(fields)});
}

void Job::say(Notice::Level level, std::string message) {
  actions.emplace_back(Notice{level, {.message = std::move(message)}});
}

void Job::warn(Finding finding) {
  warnings.push_back(finding);
  actions.emplace_back(Notice{Notice::Level::warning, std::move(finding)});
}

void Job::decide(Outcome outcome, int exit_code, std::optional<Finding> cause) {
  if (verdict) return;
  if (cause && exit_code == 0)
    exit_code = exit_status::kFailed;  // Whatever status an agent has given the failure.
  verdict = Verdict{outcome, exit_code, std::move(cause), now};
  may_checkpoint = outcome == Outcome::interrupted || outcome == Outcome::timed_out;
  for (const auto& [id, group] : meetings.groups) name_straggler(*this, group);
  // A sound job that is told to stop may still need its collectives, for a checkpoint.
  if (verdict->cause && !may_checkpoint) {
    meetings.failure = "the call lost its peer: " + verdict->cause->message;
    settle_store(*this);
    settle_groups(*this);
  }
  publish_verdict(*this, *verdict);
}

}  // namespace tpurun::supervision
