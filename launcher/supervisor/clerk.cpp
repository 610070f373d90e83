#include "launcher/supervisor/clerk.h"

namespace tpurun::supervision {

bool Clerk::due(Time time) {
  if (time > job_.now && time < kNever && (!wake_ || time < *wake_)) wake_ = time;
  return time <= job_.now;
}

const Answers* Clerk::consult(Ask::For what, Time not_before) {
  Inquiry& latest = inquiry(what);
  if (!latest.asked || *latest.asked < not_before) {
    latest.asked = job_.now;
    latest.unanswered.resize(job_.hosts.size());
    latest.answers.assign(job_.hosts.size(), {});
    for (int i = 0; i < job_.host_count(); ++i) {
      ++latest.unanswered[static_cast<size_t>(i)];
      send(i, Ask{what});
    }
  }
  for (size_t i = 0; i < job_.hosts.size(); ++i) {
    if (latest.unanswered[i] > 0 && job_.hosts[i].reachable()) return nullptr;
  }
  // A host that is gone has not said all it knew, and its loss comes first.
  return job_.has_lost_host() ? nullptr : &latest.answers;
}

void Clerk::hear(int host, Answer answer) {
  const auto index = static_cast<size_t>(host);
  if (static_cast<size_t>(answer.what) >= inquiries_.size()) return;
  Inquiry& latest = inquiry(answer.what);
  if (index >= latest.unanswered.size()) return;
  latest.unanswered[index] = std::max(latest.unanswered[index] - 1, 0);
  std::erase_if(answer.tasks, [&](const TaskAnswer& task) { return !job_.runs_on(task.task, host); });
  latest.answers[index] = std::move(answer);
}

std::vector<int> Clerk::find_mute_hosts() {
  const Duration patience = leases_of(job_.plan).silence() + 30s;
  std::vector<int> mute;
  for (const Inquiry& latest : inquiries_) {
    for (size_t i = 0; i < latest.unanswered.size(); ++i) {
      const bool is_awaited = latest.unanswered[i] > 0 && job_.hosts[i].reachable() && !job_.hosts[i].trouble;
      if (is_awaited && due(latest.asked.value_or(kNever) + patience)) mute.push_back(static_cast<int>(i));
    }
  }
  return mute;
}

void Clerk::send(int host, Order order) {
  if (!is_over(job_.host(host).link)) act(Send{host, std::move(order)});
}

void Clerk::reply(Caller caller, Strings fields) {
  send(job_.task(caller.task).host, Reply{caller.task, caller.line, std::move(fields)});
}

void Clerk::say(std::string message, Notice::Level level) {
  act(Notice{level, {.message = std::move(message)}});
}

void Clerk::warn(Finding finding) {
  warnings_.push_back(finding);
  act(Notice{Notice::Level::warning, std::move(finding)});
}

std::vector<TaskAnswer> answers_of(const Answers& answers, const std::function<bool(TaskId)>& is_wanted) {
  std::vector<TaskAnswer> tasks;
  for (const Answer& answer : answers)
    std::ranges::copy_if(answer.tasks, std::back_inserter(tasks), is_wanted, &TaskAnswer::task);
  std::ranges::sort(tasks, {}, &TaskAnswer::task);
  return tasks;
}

std::vector<TaskAnswer> answers_of(const Answers& answers, const Ranks& ranks) {
  const std::set<Rank> wanted(ranks.begin(), ranks.end());
  return answers_of(answers, [&](TaskId task) { return wanted.contains(rank_of(task)); });
}

}  // namespace tpurun::supervision
