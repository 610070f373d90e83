#include "launcher/agent/watch/observer.h"
#include "launcher/agent/prepare/environment.h"

namespace tpurun::agent {
namespace {

constexpr Duration kLongestPeriod = 5s;
/// Looking may take this small a part of one core; a large tree is looked at less often.
constexpr int kPeriodOverCost = 400;
constexpr Duration kStacksTimeout = 2s;

}  // namespace

void Observer::begin(JobFiles files) {
  files_ = std::move(files);
  device_alarm_.arm();  // A worker may open its device before it is adopted.
}

void Observer::adopt(Task& task, const Start& order, ControlSocket control) {
  task.observe(order, std::move(control), tracer_, files_);
  task.watcher()->on_collectives = [this, own = Start{.task = order.task, .world_size = order.world_size},
                                    is_service = order.is_service](pid_t pid, auto verb, auto details,
                                                                   const auto& acknowledge) {
    is_service ? acknowledge() : recorders_.hear(own, pid, verb, details, acknowledge);
  };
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
  const auto lacks_device = [](Task* task) { return task->watcher()->lacks_device(); };
  if (device_alarm_.rings(poller) && any_of(observed(), lacks_device)) device_was_opened_ = true;
  if (stacks_deadline_) await_stacks(poller, *stacks_deadline_);
  const auto is_free = [this] { return !scanning_since_ && !is_answering_; };
  while (is_free() && !questions_.empty()) take_up_question();
  if (is_free() && std::exchange(device_was_opened_, false)) scan(Purpose::thorough);
  if (is_free() && next_sample_) {
    Time soonest = *next_sample_;
    for (Task* task : observed())
      soonest = std::min(soonest, task->watcher()->next_sample().value_or(soonest));
    if (poller.due(soonest)) scan(Purpose::routine);
  }
  if (!is_ending_ && !observed().empty()) outputs_.watch(poller, files_);
  proc_.watch(poller);
  recorders_.watch(poller);
  spying_.watch(poller);
}

void Observer::scan(Purpose purpose, std::function<void()> then) {
  const std::vector<Task*> tasks = observed();
  auto wanted = mapped(tasks, [&](Task* task) { return task->watcher()->wanted(purpose); });
  const auto take = [this, tasks, purpose, then = std::move(then)](const Scan& found) {
    scanning_since_.reset();
    for (size_t i = 0; i < tasks.size(); ++i) {
      const bool is_blocked = !uplink_.has_room() && tasks[i]->has_waiting_output();
      if (!tasks[i]->empty()) tasks[i]->watcher()->sample(found.tasks[i], purpose, is_blocked);
    }
    read_growth_of(tasks);
    look_for_finish_file();
    schedule_next_sample(found.cost);
    then();
  };
  if (tasks.empty()) return take({});
  scanning_since_ = monotonic_now();
  proc_.run([scanner = scanner_, wanted = std::move(wanted)] { return scanner->scan(wanted); }, take);
}

void Observer::read_growth_of(const std::vector<Task*>& tasks) {
  if (disk_.is_busy()) return;
  for (Task* task : tasks) {
    for (const Growth& growth : task->watcher()->take_growth())
      disk_.run([growth] { return read_growth(growth); },
                [task](const std::optional<std::string>& text) { task->watcher()->on_growth(text); });
  }
}

void Observer::schedule_next_sample(std::chrono::nanoseconds cost) {
  const auto period = std::chrono::duration_cast<Duration>(cost * kPeriodOverCost);
  // One costly look, such as the first, says nothing of the next.
  next_sample_ = monotonic_now() + std::clamp(std::min(std::exchange(last_period_, period), period),
                                              kShortestPeriod, kLongestPeriod);
}

/// Also when the worker that wrote it has gone since.
void Observer::look_for_finish_file() {
  const auto any_task = std::ranges::find_if(tasks_, [](Task& task) { return task.watcher() != nullptr; });
  if (finish_file_seen_ || !files_.has_finish_file() || any_task == tasks_.end() || disk_.is_busy()) return;
  disk_.run([files = files_] { return files.finish_file_changed(); },
            [this, task = any_task->id()](bool has_changed) {
              finish_file_seen_ = has_changed;
              if (has_changed) uplink_.post(Milestone{task, Milestone::Kind::finish_file});
            });
}

void Observer::find_written_files(const std::function<void(WrittenFiles)>& then) {
  is_ending_ = true;
  if (!files_.has_outputs()) return then({});
  disk_.run(
      [files = files_] {
        Answer answer{Ask::For::declared_files};
        files.describe(answer);
        return answer.written;
      },
      then);
}

void Observer::take_up_question() {
  for (Task* task : observed()) task->catch_up();
  // No other look is taken meanwhile, since a process that py-spy has paused would seem to be stopped.
  is_answering_ = true;
  scan(Purpose::question, [this] {
    const Ask::For what = questions_.front().what;
    if (what < Ask::For::stacks) return answer();
    if (what == Ask::For::gpus) return take_gpu_trouble();
    recorders_.refresh([this, what] {
      what == Ask::For::status || what == Ask::For::glance ? take_gpu_use() : take_stacks();
    });
  });
}

void Observer::take_gpu_use() {
  const auto go_on = [this] { questions_.front().what == Ask::For::status ? answer() : take_stacks(); };
  if (accelerators().gpu_files.empty()) return go_on();
  spying_.run([] { return read_gpu_use("nvidia-smi"); },
              [this, go_on](std::vector<GpuUse> gpus) {
                gpus_ = std::move(gpus);
                go_on();
              });
}

void Observer::take_gpu_trouble() {
  spying_.run([] { return find_gpu_trouble("nvidia-smi"); },
              [this](std::string trouble) { answer(std::move(trouble)); });
}

void Observer::take_stacks() {
  const Ask::For what = questions_.front().what;
  Stacks listed;
  Spy::Wish wish{.is_thorough = what != Ask::For::glance};
  for (Task* task : observed()) {
    for (const ProcessStack& process : listed[task->id()] = task->watcher()->pythons().list_processes()) {
      if (recorders_.is_waiting(process.pid)) wish.explained.insert(process.pid);
    }
  }
  const auto look = [spy = spy_, listed, wish, agent = agent_path_] {
    Stacks stacks = listed;
    // The tasks take turns, so that if time runs out it is only for their data loaders and the like.
    std::multimap<size_t, ProcessStack*> by_place;
    for (auto& [task, processes] : stacks) {
      for (size_t i = 0; i < processes.size(); ++i) by_place.emplace(i, &processes[i]);
    }
    spy->look(values_of(by_place), {unpack_spy(agent), wish.is_thorough, wish.explained});
    return stacks;
  };
  spying_.run(look, [this, what](Stacks stacks) {
    stacks_ = std::move(stacks);
    for (Task* task : observed()) task->watcher()->on_paused();
    for (Task* task : what == Ask::For::last_stacks ? observed() : std::vector<Task*>{}) {
      if (task->watcher()->pythons().request_stacks(stacks_[task->id()]))
        stacks_deadline_ = monotonic_now() + kStacksTimeout;
    }
    if (!stacks_deadline_) answer();
  });
}

void Observer::await_stacks(Poller& poller, Time deadline) {
  if (scanning_since_) return;
  const auto is_complete = [](Task* task) { return task->watcher()->pythons().stacks_complete(); };
  if (all_of(observed(), is_complete) || poller.due(deadline)) {
    scan(Purpose::after_dumps, [this] { answer(); });
  } else {
    poller.due(poller.now() + 20ms);
  }
}

void Observer::answer(std::string gpu_trouble) {
  Answer answer{.what = questions_.front().what, .gpu_trouble = std::move(gpu_trouble)};
  questions_.pop_front();
  stacks_deadline_.reset();
  is_answering_ = false;
  Stacks stacks = std::exchange(stacks_, {});
  answer.gpus = std::exchange(gpus_, {});
  const bool wants_status = answer.what == Ask::For::status;
  for (Task* task : observed()) {
    // Within the largest frame, however many workers a host has.
    TaskAnswer entry{task->id(), std::string(last_bytes(task->tail(), 4096))};
    task->watcher()->add_to(entry);
    task->watcher()->pythons().add_dumps(entry.stacks = std::move(stacks[task->id()]));
    entry.collectives_per_second = recorders_.collectives_per_second(task->id());
    if (wants_status) {
      const std::string_view lines = trim(entry.tail);
      entry.tail = lines.substr(lines.find_last_of("\r\n") + 1, 200);
      entry.tail_age = task->tail_age();
    }
    if (wants_status || answer.tasks.size() < 256) answer.tasks.push_back(std::move(entry));
  }
  if (answer.what != Ask::For::declared_files && answer.what != Ask::For::saved_files)
    return uplink_.post(answer);
  disk_.run(
      [files = files_, answer] {
        Answer complete = answer;
        files.describe(complete);
        return complete;
      },
      [this](const Answer& complete) { uplink_.post(complete); });
}

}  // namespace tpurun::agent
