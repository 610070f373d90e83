#include "launcher/agent/observer.h"

#include <algorithm>
#include <ctime>
#include <utility>

namespace tpurun::agent {
namespace {

constexpr Duration kShortestPeriod = 500ms, kLongestPeriod = 5s;
/// Looking may take this small a part of one core; a large tree is looked at less often.
constexpr int kPeriodOverCost = 400;
constexpr Duration kStacksPatience = 2s;

std::chrono::nanoseconds cpu_time() {
  timespec used{};
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
  return std::chrono::seconds(used.tv_sec) + std::chrono::nanoseconds(used.tv_nsec);
}

}  // namespace

void Observer::adopt(Task& task, const Start& order, ControlSocket control) {
  if (files_) task.observe(order, std::move(control), snapshot_, *files_);
  device_alarm_.arm();
  if (!next_sample_) next_sample_ = monotonic_now() + kShortestPeriod;
}

std::vector<Task*> Observer::observed() {
  std::vector<Task*> tasks;
  for (Task& task : tasks_) {
    if (task.watcher() != nullptr && !task.empty()) tasks.push_back(&task);
  }
  return tasks;
}

void Observer::watch(Poller& poller) {
  while (!questions_.empty() && answer(questions_.front(), poller)) questions_.pop_front();
  if (device_alarm_.rings(poller)) look_for_devices();
  if (!next_sample_ || stacks_deadline_) return;
  const auto soonest = [&] {
    Time time = next_sample_.value_or(Time{});
    for (Task* task : observed()) time = std::min(time, task->watcher()->next_sample().value_or(time));
    return time;
  };
  if (!poller.due(soonest())) return;
  sample(false);
  poller.due(std::max<Time>(soonest(), poller.now() + 1ms));
}

std::vector<WrittenFile> Observer::written_files() const {
  Answer answer{Ask::For::declared_files};
  if (files_ && files_->has_outputs()) files_->describe(answer);
  return answer.written;
}

void Observer::look_for_devices() {
  std::vector<Task*> tasks = observed();
  std::erase_if(tasks, [](Task* task) { return !task->watcher()->lacks_device(); });
  if (!tasks.empty()) snapshot_.refresh();
  for (Task* task : tasks) task->watcher()->look_for_devices();
}

void Observer::sample(bool thorough) {
  const auto before = cpu_time();
  const std::vector<Task*> tasks = observed();
  if (!tasks.empty()) snapshot_.refresh();
  for (Task* task : tasks)
    task->watcher()->sample(!uplink_.has_room() && task->has_waiting_output(), thorough);
  // Also when the worker that wrote it has gone since.
  const auto any_task = std::ranges::find_if(tasks_, [](Task& task) { return task.watcher() != nullptr; });
  if (!finish_file_seen_ && any_task != tasks_.end() && files_ && files_->finish_file_changed()) {
    finish_file_seen_ = true;
    uplink_.post(Milestone{any_task->id(), Milestone::Kind::finish_file});
  }
  const auto period = std::chrono::duration_cast<Duration>((cpu_time() - before) * kPeriodOverCost);
  // One costly look, such as the first, says nothing of the next.
  next_sample_ = monotonic_now() + std::clamp(std::min(std::exchange(last_period_, period), period),
                                              kShortestPeriod, kLongestPeriod);
}

bool Observer::answer(const Ask& question, Poller& poller) {
  const bool wants_stacks = question.what == Ask::For::stacks;
  const bool wants_status = question.what == Ask::For::status;
  if (!stacks_deadline_) {
    for (Task* task : observed()) task->catch_up();
    sample(true);
    for (Task* task : wants_stacks ? observed() : std::vector<Task*>{})
      task->watcher()->pythons().request_stacks();
    stacks_deadline_ = poller.now() + kStacksPatience;
  }
  const bool complete = std::ranges::all_of(
      observed(), [](Task* task) { return task->watcher()->pythons().stacks_complete(); });
  if (!complete && !poller.due(*stacks_deadline_)) return poller.due(poller.now() + 20ms);
  stacks_deadline_.reset();

  Answer answer{question.what};
  if (wants_stacks) snapshot_.refresh();
  for (Task* task : observed()) {
    // Within the largest frame, however many workers a host has.
    TaskAnswer entry{task->id(), std::string(last_bytes(task->tail(), 4096)),
                     task->watcher()->dumping_core()};
    if (wants_stacks) entry.stacks = task->watcher()->take_stacks();
    if (wants_status) {
      const std::string_view lines = trim(entry.tail);
      entry.tail = lines.substr(lines.find_last_of("\r\n") + 1, 200);
      entry.tail_age = task->tail_age();
      task->watcher()->add_status(entry);
    }
    if (wants_status || answer.tasks.size() < 256) answer.tasks.push_back(std::move(entry));
  }
  if (files_ && (question.what == Ask::For::declared_files || question.what == Ask::For::saved_files))
    files_->describe(answer);
  uplink_.post(answer);
  return true;
}

}  // namespace tpurun::agent
