#include "tests/simulation/world.h"

#include <algorithm>
#include <csignal>
#include <utility>

#include "base/overloaded.h"
#include "launcher/protocol/codec.h"

namespace tpurun::simulation {

namespace {

void add_orders(std::string& orders, const Actions& actions) {
  for (const Action& action : actions) {
    if (const auto* send = std::get_if<Send>(&action))
      orders += std::to_string(send->host) + encode(send->order);
  }
}

}  // namespace

bool World::run() {
  supervisor_ = std::make_unique<Supervisor>(plan, "sim");
  for (size_t host = 0; host < machines.size(); ++host) dial(static_cast<int>(host));
  for (; steps < 100'000 && now < 24h; ++steps) {
    step();
    if (done_) break;
    const Time wake = inbox_.empty() ? supervisor_->deadline().value_or(kNever) + clock_lag_ : now;
    while (inbox_.empty() && !agenda_.empty() && agenda_.begin()->first <= wake) {
      auto next = agenda_.extract(agenda_.begin());
      now = next.key();
      next.mapped()();
    }
    if (inbox_.empty()) now = wake;
  }
  ending = supervisor_->ending();
  return done_;
}

void World::step() {
  if (interrupt && interrupt->step == steps) {
    inbox_.push_back(interrupt->signal != 0 ? Event(Signalled{interrupt->signal})
                                            : Requested{RunRequest::stop});
    if (interrupt->is_repeated) at(now + 500ms, [this] { inbox_.emplace_back(Signalled{SIGINT}); });
  }
  const Time time = supervisor_time_ = std::max(supervisor_time_, now - clock_lag_);
  const bool keeps_journal = replace_at_step >= steps;
  for (const Event& event : std::exchange(inbox_, {})) {
    supervisor_->observe(event, time);
    if (keeps_journal) journal_.push_back({time, event});
  }
  const Actions actions = supervisor_->decide(time);
  for (const Action& action : actions) carry_out(action);
  if (!keeps_journal) return;
  journal_.push_back({time});
  add_orders(orders_sent_, actions);
  if (replace_at_step == steps && !done_) replace_supervisor();
}

/// As the chief's replica does it: from the journal's bytes, and on a clock that the journal's journey has
/// set back.
void World::replace_supervisor() {
  auto successor = std::make_unique<Supervisor>(plan, "sim");
  std::string orders;
  for (const auto& [time, event] : detached::decode_events(detached::encode_events(journal_)))
    event ? successor->observe(*event, time) : add_orders(orders, successor->decide(time));
  replacement_differs = orders != orders_sent_ || successor->deadline() != supervisor_->deadline();
  supervisor_ = std::move(successor);
  clock_lag_ = machines[0].latency;
  was_replaced = true;
}

Time World::last_worker_gone() const {
  Time last{};
  if (was_preempted()) return last;
  for (const Worker& w : workers) {
    const Machine& machine = machines[static_cast<size_t>(w.host)];
    if (!w.alive || machine.quit || w.on_term == OnTerm::survives_kill) continue;
    // Its lease runs from the last word that it heard, which is no later than tpurun's hanging up.
    const bool is_cut_off = machine.cut_at && (*machine.cut_at + machine.cut_for > now ||
                                               machine.cut_for > leases_of(plan).silence());
    const Time last_heard = is_cut_off ? machine.cut_at.value_or(now) : now;
    const Duration lease =
        leases_of(plan).silence() + (w.on_term == OnTerm::ignores ? plan.timeouts.kill : 0ms);
    last = std::max(last, last_heard + lease * (1000 + machine.clock_error_permille) / 1000);
  }
  return last;
}

/// When something that is sent now reaches the other end. The order is kept.
Time World::arrival(int host) const {
  const Machine& machine = machines[static_cast<size_t>(host)];
  const Time cut = machine.cut_at.value_or(kNever);
  return now + machine.latency >= cut ? std::max(now + machine.latency, cut + machine.cut_for + 1ms)
                                      : now + machine.latency;
}

void World::report(int host, const Report& message) {
  at(arrival(host), [this, host, message] {
    if (!machines[static_cast<size_t>(host)].gone) inbox_.emplace_back(FromAgent{host, message});
  });
}

void World::link(int host, LinkState state, Time time) {
  at(time, [this, host, state] {
    if (is_over(state)) machines[static_cast<size_t>(host)].gone = true;
    inbox_.emplace_back(LinkChanged{host, state, Problem::host_lost, "a modelled reason"});
  });
}

void World::dial(int host) {
  const Machine& machine = machines[static_cast<size_t>(host)];
  link(host, machine.refuses_login ? LinkState::failed : LinkState::up, Duration(dice.between(1, 400)));
  if (!machine.cut_at) return;
  const Duration lease = leases_of(plan).silence();
  if (machine.cut_for > 2s) link(host, LinkState::quiet, *machine.cut_at + 2s);
  link(host, machine.cut_for > lease ? LinkState::lost : LinkState::up,
       *machine.cut_at + std::min(machine.cut_for, lease));
  if (machine.cut_for <= lease) return;
  at(*machine.cut_at, [this, host] {
    for (size_t rank = 0; rank < workers.size(); ++rank) {
      if (workers[rank].host != host || !workers[rank].alive) continue;
      workers[rank].alive = machines[static_cast<size_t>(host)].cut_for < kNever;
      workers[rank].cut_off = workers[rank].at_work && !workers[rank].is_stuck && !workers[rank].is_waiting;
      if (workers[rank].at_work) echo_all_but(static_cast<TaskId>(rank));
    }
  });
}

void World::carry_out(const Action& action) {
  const auto deliver = [this](int host, const Order& order) {
    at(arrival(host), [this, host, order] { obey(host, order); });
  };
  std::visit(
      Overloaded{[&](const Send& send) { deliver(send.host, send.order); },
                 [&](const Launch& launch) {
                   launched_too_early =
                       launched_too_early || !std::ranges::all_of(machines, &Machine::prepared);
                   deliver(launch.host, launch.order);
                 },
                 [&](const HangUp& hang_up) { machines[static_cast<size_t>(hang_up.host)].gone = true; },
                 [&](const AskFate&) {
                   if (cloud) at(now + 100ms, [this, answer = *cloud] { inbox_.emplace_back(answer); });
                 },
                 [&](const Over&) { done_ = true; }, [](const auto&) {}},
      action);
}

void World::obey(int host, const Order& order) {
  Machine& machine = machines[static_cast<size_t>(host)];
  const auto each_worker = [&](TaskId task, const auto& act) {
    for (size_t i = 0; i < workers.size(); ++i) {
      const auto rank = static_cast<TaskId>(i);
      if (worker(rank).host == host && (task == kAllTasks || task == rank)) act(rank);
    }
  };
  std::visit(Overloaded{
                 [&](const Prepare& prepare) {
                   machine.prepared = true;
                   report(host, Prepared{.network = std::to_string(host),
                                         .addresses = {{"eth0", "a"}},
                                         .workers = prepare.slots.count});
                 },
                 [&](const Probe&) { report(host, Probed{{{"a", "b", "eth0"}}}); },
                 [&](const Start& start_order) {
                   start_order.is_service ? serve(start_order.task) : start(start_order.task);
                 },
                 [&](const Stop& stop_order) {
                   each_worker(stop_order.task, [&](TaskId rank) { stop(rank, stop_order.kill); });
                   if (service_ && host == 0 && stop_order.task == kAllTasks)
                     stop_service(*service_, {.signal = SIGTERM}, true);
                 },
                 [&](const Ask& ask) { answer(host, ask.what); },
                 [&](const Reply& reply) { hear(reply); },
                 [&](const MpiShare&) { each_worker(kAllTasks, [&](TaskId rank) { leave_meeting(rank); }); },
                 [&](const Nudge& nudge) {
                   const bool is_untimed = worker(nudge.task).fate == Fate::hangs_in_shutdown;
                   nudge.release ? exit(nudge.task, {})
                                 : report(host, Held{nudge.task, is_untimed, "a thread"});
                 },
                 [&](const Quit&) {
                   machine.quit = true;
                   each_worker(kAllTasks, [&](TaskId rank) { stop(rank, true); });
                   link(host, LinkState::closed, arrival(host));
                 },
                 [](const auto&) {},
             },
             order);
}

void World::answer(int host, Ask::For what) {
  Answer reply{what};
  if (host == 0 && has_saved && what == Ask::For::saved_files) reply.saved_files = {"model.bin"};
  if (host == 0 && is_declared) reply.finish_file = FileState::written;
  reply.outputs.assign(plan.outputs.size(), host == 0 && has_saved ? FileState::written : FileState::missing);
  report(host, reply);
}

void World::serve(TaskId service) {
  service_ = service;
  report(0, Milestone{service, Milestone::Kind::awaited});
  if (!service_dies_at) return;
  at(now + *service_dies_at, [this, service] {
    // It is only missed by a worker that has some time to go.
    service_failed = service_ && std::ranges::any_of(workers, [&](const Worker& w) {
                       return !w.exited && w.works_for > *service_dies_at + 1min;
                     });
    if (service_) stop_service(service, {.code = 6}, false);
  });
}

void World::stop_service(TaskId service, Status status, bool is_stopped) {
  service_.reset();
  report(0, Exited{service, status, is_stopped});
  report(0, Emptied{service});
}

void World::start(TaskId rank) {
  worker(rank).alive = worker(rank).at_work = true;
  show(rank, {{.pid = 100, .busy = true}});
  if (meeting == Meeting::none || worker(rank).skips_meeting) return work(rank);
  at(now + Duration(meeting_dice.between(0, 3000)), [this, rank] { come_to_meeting(rank); });
}

void World::work(TaskId rank) {
  at(now + worker(rank).works_for, [this, rank] {
    if (worker(rank).alive && !worker(rank).stopped && !worker(rank).failed) meet_fate(rank);
  });
}

void World::show(TaskId rank, Processes processes, Activity activity) {
  activity.task = rank;
  activity.processes = std::move(processes);
  activity.after_exit = worker(rank).exited;
  report(worker(rank).host, activity);
}

void World::exit(TaskId rank, Exited exited, bool empty) {
  Worker& w = worker(rank);
  if (!w.alive) return;
  exited.task = rank;
  exited.stopped = w.stopped;
  if (!std::exchange(w.exited, true)) report(w.host, exited);
  if (rank == TaskId{0} && exited.status.ok() && plan.finish.when == Finish::When::chief) is_declared = true;
  if (!empty) return;
  w.alive = w.at_work = false;
  if (w.has_come && meeting != Meeting::mpi_barrier) report(w.host, Called{rank});
  report(w.host, Emptied{rank});
}

/// Over a faster link, an echo outruns its cause.
void World::echo_all_but(TaskId rank) {
  for (size_t i = 0; coupled && i < workers.size(); ++i) {
    const auto other = static_cast<TaskId>(i);
    if (other == rank) continue;
    at(now + Duration(dice.between(0, 50)), [this, other] {
      if (meeting == Meeting::group) return block_in_group(other);
      if (!worker(other).is_waiting) fail_as_echo(other, "Connection closed by peer");
    });
  }
}

void World::fail_as_echo(TaskId rank, const std::string& error) {
  Worker& w = worker(rank);
  if (!w.at_work || w.exited || w.stopped) return;
  w.failed = true;
  exit(rank, {.status = {.code = 1}, .tail = "RuntimeError: " + error + "\n"});
}

void World::stop(TaskId rank, bool kill) {
  Worker& w = worker(rank);
  if (!w.alive) return;
  w.stopped = true;
  const bool is_given_up = (w.is_stuck || w.is_waiting) && is_declared;
  const bool has_lost_its_work = w.waits_for_mesh && !has_saved && !is_declared;
  w.cut_off = w.cut_off || (w.at_work && !is_given_up) || has_lost_its_work;
  if (w.on_term == OnTerm::survives_kill || (w.on_term == OnTerm::ignores && !kill)) return;
  const Status killed{.signal = kill ? SIGKILL : SIGTERM};
  exit(rank, {.status = w.on_term == OnTerm::exits_0 ? Status{} : killed});
}

}  // namespace tpurun::simulation
