// A scripted job for the real supervisor, so that the rules of docs/endings.md can be tested as tables.
// Each rank has a host of its own. Scenes run with `finish.linger: 30s`, `finish.limit: 10m` and
// `timeouts.stall: 15m`, and every worker is busy until its script says otherwise.
#pragma once

#include <functional>
#include <map>
#include <set>

#include "launcher/supervisor/supervisor.h"
#include "tests/unit/support.h"

namespace tpurun {

using Tree = std::vector<ProcessView>;

class Scene {
 public:
  /// One rank's script.
  class Actor {
   public:
    Actor(Scene& scene, int rank) : scene_(scene), rank_(rank) {}

    /// What follows happens at this time.
    Actor& at(Time time);
    template <class Message>
    Actor& reports(Message message) {
      message.task = TaskId{rank_};
      scene_.agenda_.emplace(time_, FromAgent{rank_, std::move(message)});
      return *this;
    }
    Actor& reaches(Milestone::Kind kind) { return reports(Milestone{.kind = kind}); }
    Actor& shows(Tree tree, Activity activity = {});
    /// Its command exits, and leaves these processes.
    Actor& exits(Exited exit = {}, Tree leftovers = {});
    Actor& exits(int code) { return exits({.status = {.code = code}}); }
    Actor& empties() { return reports(Emptied{}); }

   private:
    Scene& scene_;
    int rank_;
    Time time_ = 10s;
    bool has_exited_ = false;
  };

  Scene();
  /// Its script begins at 10 s.
  Actor rank(int number);
  void happens(Time time, Event event) { agenda_.emplace(time, std::move(event)); }
  /// Throws if the job never ends.
  Ending play();

  Plan plan;
  Answer files;                     ///< What every host finds on its disk.
  std::map<int, TaskAnswer> about;  ///< What each rank's host says of it when it is asked.
  std::function<void()> on_question = [] {};
  std::set<int> broken_by_dump;  ///< These ranks fail when they are asked to dump their stacks.
  Held holder;                   ///< Of a Python that is nudged.
  HostFate cloud;
  int gpus = 0;         ///< Of each host.
  int stuck_host = -1;  ///< It never finishes preparing.
  std::string said;     ///< Every notice and warning, and the cause.

 private:
  void carry_out(const Action& action);
  void obey(int host, const Order& order);
  void report(int host, const Report& message) { happens(now_ + 1ms, FromAgent{host, message}); }

  std::multimap<Time, Event> agenda_;
  std::set<TaskId> exited_;
  Time now_{};
};

struct Expected {
  int exit_code = 0;
  Problem kind = Problem::none;
  Time at{};  ///< The verdict comes then, or within 4 s.
  std::optional<int> rank;
  std::string says, never_says;
};

struct Row {
  const char* story;
  std::function<void(Scene&)> script;
  Expected expected;
};

void check_rows(const std::vector<Row>& rows);

// The processes that scripts are made of.
inline ProcessView program(int pid = 1, int parent = 0) {
  return {.pid = pid, .parent = parent, .name = "python", .python = Python::program};
}
inline ProcessView shell(int pid = 1, int parent = 0) {
  return {.pid = pid,
          .parent = parent,
          .name = "bash",
          .is_shell = true,
          .wait = Wait::child,
          .cannot_wake = true};
}
inline ProcessView sleeper(int pid = 2, int parent = 0) {
  return {.pid = pid, .parent = parent, .name = "sleep", .wait = Wait::timer};
}
inline ProcessView listener(int pid = 2, int parent = 0) {
  return {.pid = pid, .parent = parent, .name = "server", .wait = Wait::events, .listens = true};
}

/// `process` with one field changed.
template <class T>
ProcessView with(ProcessView process, T ProcessView::* field, std::type_identity_t<T> value) {
  process.*field = std::move(value);
  return process;
}
inline ProcessView with(ProcessView process, bool ProcessView::* field) {
  return with(std::move(process), field, true);
}

}  // namespace tpurun
