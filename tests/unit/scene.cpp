#include "tests/unit/scene.h"

#include <csignal>

#include "base/overloaded.h"

namespace tpurun {

Scene::Actor& Scene::Actor::at(Time time) {
  time_ = time;
  return *this;
}

Scene::Actor& Scene::Actor::shows(Tree tree, Activity activity) {
  activity.processes = std::move(tree);
  activity.after_exit = has_exited_;
  return reports(std::move(activity));
}

Scene::Actor& Scene::Actor::exits(Exited exit, Tree leftovers) {
  reports(std::move(exit));
  has_exited_ = true;
  return leftovers.empty() ? empties() : shows(std::move(leftovers));
}

Scene::Scene() { plan.finish.limit = 10min; }

Scene::Actor Scene::rank(int number) {
  while (std::ssize(plan.hosts) <= number)
    plan.hosts.push_back({.name = "h" + std::to_string(plan.hosts.size())});
  return {*this, number};
}

Ending Scene::play() {
  Supervisor supervisor(plan, "scene");
  for (int host = 0; host < std::ssize(plan.hosts); ++host) happens(0ms, LinkChanged{host});
  while (now_ < 24h) {
    while (!agenda_.empty() && agenda_.begin()->first <= now_) {
      const Event event = agenda_.extract(agenda_.begin()).mapped();
      const auto* from = std::get_if<FromAgent>(&event);
      if (const auto* exit = from != nullptr ? std::get_if<Exited>(&from->report) : nullptr)
        exited_.insert(exit->task);
      supervisor.observe(event, now_);
    }
    for (const Action& action : supervisor.decide(now_)) carry_out(action);
    if (const std::optional<Ending> ending = supervisor.ending()) return *ending;
    now_ =
        std::min(agenda_.empty() ? kNever : agenda_.begin()->first, supervisor.deadline().value_or(kNever));
  }
  throw std::logic_error("the job never ends");
}

void Scene::carry_out(const Action& action) {
  const auto note = [&](const Finding& finding) {
    said += finding.message + "\n" + join(finding.notes, "\n") + finding.hint;
  };
  std::visit(Overloaded{[&](const Send& send) { obey(send.host, send.order); },
                        [&](const Launch& launch) {
                          report(launch.host,
                                 Activity{launch.order.task, {with(program(), &ProcessView::busy)}});
                        },
                        [&](const AskFate&) { happens(now_ + 1ms, cloud); },
                        [&](const Notice& notice) { note(notice.finding); },
                        [&](const Decided& decided) { note(decided.verdict.cause().value_or(Finding{})); },
                        [](const auto&) {}},
             action);
}

void Scene::obey(int host, const Order& order) {
  const TaskId task{host};
  std::visit(Overloaded{[&](const Prepare&) {
                          if (host != stuck_host) report(host, Prepared{.workers = 1, .gpus = gpus});
                        },
                        [&](const Stop&) {
                          if (!exited_.contains(task)) report(host, Exited{task, {.signal = SIGTERM}, true});
                          report(host, Emptied{task});
                        },
                        [&](const Ask& ask) {
                          on_question();
                          if (ask.what == Ask::For::last_stacks && broken_by_dump.erase(host) > 0) {
                            report(host, Exited{task, {.code = 1}});
                            report(host, Emptied{task});
                          }
                          Answer answer = files;
                          answer.what = ask.what;
                          answer.tasks.push_back(about[host]);
                          answer.tasks[0].task = task;
                          report(host, answer);
                        },
                        [&](const Nudge& nudge) {
                          if (!nudge.release) return report(host, Held{task, holder.untimed, holder.holder});
                          report(host, Exited{task});
                          report(host, Emptied{task});
                        },
                        [&](const Quit&) { happens(now_ + 1ms, LinkChanged{host, LinkState::closed}); },
                        [](const auto&) {}},
             order);
}

void check_rows(const std::vector<Row>& rows) {
  for (const Row& row : rows) {
    const Expected& expected = row.expected;
    INFO(std::string(row.story));
    Scene scene;
    row.script(scene);
    const Verdict verdict = scene.play().verdict;
    INFO(scene.said);
    CHECK(verdict.exit_code() == expected.exit_code);
    CHECK(problem_name(verdict.kind()) == problem_name(expected.kind));
    CHECK(verdict.at().count() >= expected.at.count());
    CHECK(verdict.at().count() <= (expected.at + 4s).count());
    if (expected.rank) CHECK(verdict.cause().value_or(Finding{}).rank == Rank{*expected.rank});
    CHECK(contains(scene.said, expected.says));
    if (!expected.never_says.empty()) CHECK(!contains(scene.said, expected.never_says));
  }
}

}  // namespace tpurun
