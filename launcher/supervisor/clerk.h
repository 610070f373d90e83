// All that a policy can do besides returning findings: be woken, ask the hosts, and tell the user.
// None of it changes a fact or ends the job.
#pragma once

#include <array>
#include <set>

#include "launcher/supervisor/job.h"

namespace tpurun::supervision {

using Answers = std::vector<Answer>;

class Clerk {
 public:
  explicit Clerk(const Job& job) : job_(job) {}

  /// Whether `time` has come; if not, the policies run again then.
  bool due(Time time);

  /// Every host's answer to a question that was put at `not_before` or later. Null until they are in;
  /// the question is put if need be.
  const Answers* consult(Ask::For what, Time not_before);
  /// The answers to the latest such question, as far as they are in.
  const Answers& answers_so_far(Ask::For what) const { return inquiry(what).answers; }
  void hear(int host, Answer answer);
  /// The hosts that are overdue with an answer.
  std::vector<int> find_mute_hosts();

  void send(int host, Order order);
  void reply(Caller caller, Strings fields);
  void say(std::string message, Notice::Level level = Notice::Level::info);
  void warn(Finding finding);
  /// True the first time that it is asked with this key, so that a notice is only given once.
  bool first_time(const std::string& key) { return said_.insert(key).second; }
  bool has_said(const std::string& key) const { return said_.contains(key); }
  void act(Action action) { actions_.push_back(std::move(action)); }

  void forget_wake() { wake_.reset(); }
  std::optional<Time> wake() const { return wake_; }
  Actions take_actions() { return std::exchange(actions_, {}); }
  const std::vector<Finding>& warnings() const { return warnings_; }

 private:
  /// The latest question of one kind that was put to all hosts.
  struct Inquiry {
    std::optional<Time> asked;
    std::vector<int> unanswered;  ///< For each host.
    Answers answers;
  };
  Inquiry& inquiry(Ask::For what) { return inquiries_.at(static_cast<size_t>(what)); }
  const Inquiry& inquiry(Ask::For what) const { return inquiries_.at(static_cast<size_t>(what)); }

  const Job& job_;
  std::array<Inquiry, 9> inquiries_;
  std::optional<Time> wake_;
  Actions actions_;
  std::vector<Finding> warnings_;
  std::set<std::string> said_;
};

/// The answers about some of the tasks, in their order.
std::vector<TaskAnswer> answers_of(const Answers& answers, const std::function<bool(TaskId)>& is_wanted);
std::vector<TaskAnswer> answers_of(const Answers& answers, const Ranks& ranks);

}  // namespace tpurun::supervision
