#include "launcher/record/event_log.h"

#include <fcntl.h>

#include <array>

#include "launcher/record/json.h"
#include "launcher/record/run_directory.h"

namespace tpurun {
namespace {

// Null for what is not worth a line, or may hold a secret.
template <class Message>
Json describe(const Message& /*message*/) {
  return {};
}

Json describe(const Prepared& p) {
  return {{"event", "prepared"}, {"workers", p.workers}, {"cpus", p.cpus},
          {"gpus", p.gpus},      {"chips", p.chips},     {"workdir", p.workdir}};
}
Json describe(const Refused& r) {
  return {{"event", "refused"}, {"kind", problem_name(r.kind)}, {"reason", r.reason}};
}
Json describe(const Probed& probed) {
  Json routes = Json::array();
  for (const Route& r : probed.routes) {
    routes.push_back({{"to", r.to},
                      {"from", text_or_null(r.from)},
                      {"interface", text_or_null(r.interface)},
                      {"error", text_or_null(r.error)}});
  }
  return {{"event", "probed"}, {"routes", routes}};
}
Json describe(const Started& s) { return {{"event", "started"}, {"task", s.task}, {"pid", s.pid}}; }
Json describe(const Exited& e) {
  Json json{{"event", "exited"}, {"task", e.task}, {"stopped", e.stopped}};
  add_status(json, e.status);
  return json;
}
Json describe(const LeftoverFailed& l) {
  Json json{{"event", "leftover-failed"}, {"task", l.task}, {"process", l.name}};
  add_status(json, l.status);
  return json;
}
Json describe(const PythonEnded& p) {
  return {{"event", "python-ended"},
          {"task", p.task},
          {"pid", p.pid},
          {"exit_code", p.code},
          {"error", text_or_null(p.error)}};
}
Json describe(const PoolFailed& p) {
  return {{"event", "pool-failed"}, {"task", p.task}, {"pid", p.pid}, {"error", text_or_null(p.error)}};
}
Json describe(const ChildFailed& c) {
  Json json{{"event", "child-failed"}, {"task", c.task}, {"pid", c.pid}, {"launcher_rank", c.rank}};
  add_status(json, c.status);
  return json;
}
Json describe(const MpiCalled& m) {
  constexpr std::array kKinds{"init", "barrier", "abort", "vanished", "unserved"};
  const auto index = static_cast<size_t>(m.kind);
  return index < kKinds.size() && m.kind != MpiCalled::Kind::barrier
             ? Json{{"event", "mpi"}, {"task", m.task}, {"kind", kKinds.at(index)}}
             : Json();
}
Json describe(const Cancelled& /*cancelled*/) { return {{"event", "cancelled"}}; }
Json describe(const Milestone& m) {
  constexpr std::array kKinds{"awaited",           "said-done",         "finish-file",
                              "imported-torch",    "uses-mesh",         "entered-rendezvous",
                              "left-rendezvous",   "ignores-stop",      "loaded-mpi",
                              "terminated",        "needs-shared-disk", "lacks-hook",
                              "lost-pool-process", "stepped",           "counted-step"};
  const auto index = static_cast<size_t>(m.kind);
  return index < kKinds.size() ? Json{{"event", "milestone"}, {"task", m.task}, {"kind", kKinds.at(index)}}
                               : Json();
}
Json describe(const Warmth& w) { return {{"event", "warmth"}, {"task", w.task}, {"message", w.text}}; }
Json describe(const Opened& o) {
  return {{"event", "opened"}, {"task", o.task}, {"device", o.device}, {"files", o.files}};
}
Json describe(const Backend& b) {
  return {
      {"event", "backend"}, {"task", b.task}, {"platform", b.platform}, {"process_index", b.process_index}};
}
Json describe(const NewChief& a) { return {{"event", "chief"}, {"task", a.task}}; }
Json describe(const HostFate& e) {
  return {{"event", "cloud"}, {"kind", text_or_null(problem_name(e.kind))}, {"message", e.message}};
}
Json describe(const Wrote& w) {
  const Strings names = mapped(w.files, &WrittenFile::name);
  return {{"event", "wrote"}, {"files", join_some(names)}};
}
Json describe(const Emptied& e) { return {{"event", "emptied"}, {"task", e.task}}; }
Json describe(const Leaving& l) { return {{"event", "leaving"}, {"reason", l.reason}}; }
Json describe(const Bye& b) { return {{"event", "bye"}, {"survivors", b.survivors}}; }
Json describe(const Stop& s) {
  return {{"event", s.kill ? "kill" : "stop"}, {"task", s.task == kAllTasks ? Json() : Json(s.task)}};
}
Json describe(const Quit& /*quit*/) { return {{"event", "quit"}}; }

Json describe(const FromAgent& e) {
  return std::visit([](const auto& report) { return describe(report); }, e.report);
}
Json describe(const LinkChanged& e) {
  constexpr std::array kStates{"dialing", "up", "quiet", "failed", "lost", "closed"};
  return {{"event", "link"},
          {"state", kStates.at(static_cast<size_t>(e.state))},
          {"reason", text_or_null(e.reason)}};
}
Json describe(const WasAway& e) { return {{"event", "away"}, {"seconds", seconds(e.length)}}; }
Json describe(const Signalled& e) { return {{"event", "signal"}, {"signal", signal_name(e.signal)}}; }
Json describe(const Requested& e) {
  return ends_job(e.request) ? Json{{"event", "stop-requested"}, {"now", e.request == RunRequest::kill}}
                             : Json();
}
Json describe(const Send& a) {
  return std::visit([](const auto& order) { return describe(order); }, a.order);
}
Json describe(const Notice& a) {
  if (a.level == Notice::Level::warning) return {{"event", "warning"}, {"warning", finding_json(a.finding)}};
  return a.level == Notice::Level::info ? Json{{"event", "notice"},
                                               {"message", a.finding.message},
                                               {"kind", text_or_null(problem_name(a.finding.kind))}}
                                        : Json();
}
Json describe(const Decided& a) {
  const std::optional<Finding>& cause = a.verdict.cause();
  return {{"event", "verdict"},
          {"outcome", outcome_name(a.verdict.outcome())},
          {"exit_code", a.verdict.exit_code()},
          {"cause", cause ? finding_json(*cause) : Json()}};
}
Json describe(const CheckpointKept& a) {
  return {{"event", "checkpoint"},           {"number", a.number}, {"files", a.files}, {"bytes", a.bytes},
          {"rests_on", basis_name(a.basis)}, {"safe", a.is_safe}};
}
Json describe(const CheckpointUploaded& a) { return {{"event", "uploaded"}, {"number", a.number}}; }
Json describe(const Over& /*over*/) { return {{"event", "done"}}; }

Problem kind_in(const Json& notice) {
  const Json kind = notice.value("kind", Json());
  return kind.is_string() ? problem_named(kind.get<std::string>()) : Problem::none;
}

std::string line(Time time, const Json& fields) {
  Json json{{"time", seconds(time)}};
  json.update(fields);
  return dump(json);
}

template <class Variant>
std::string line_for(Time time, const Variant& entry, const Plan& plan) {
  return std::visit(
      [&](const auto& alternative) {
        Json fields = describe(alternative);
        if (fields.is_null()) return std::string();
        if constexpr (requires { static_cast<size_t>(alternative.host); })
          fields["host"] = plan.hosts[static_cast<size_t>(alternative.host)].name;
        return line(time, fields);
      },
      entry);
}

}  // namespace

EventLog::EventLog(const std::string& directory, const Plan& plan)
    : plan_(plan),
      file_(open((directory + run_file::kEvents).c_str(), O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666)),
      size_(lseek(file_.get(), 0, SEEK_END)) {
  // A crash may have cut the last line, which must not spoil the next.
  if (char last = 0; pread(file_.get(), &last, 1, size_ - 1) == 1 && last != '\n') unwritten_ = "\n";
}

void EventLog::begin(const RunFacts& run) {
  unwritten_ += line(0ms, {{"event", "begin"},
                           {"format", 1},
                           {"run_id", run.id},
                           {"name", run.name},
                           {"unix_time", run.started}});
  flush();
}

Actions EventLog::adopt(std::string_view lines) {
  unwritten_ += lines;
  flush();
  return read_events(lines);
}

Actions read_events(std::string_view lines) {
  Actions actions;
  for (const std::string_view text : split(lines, '\n')) {
    try {
      const Json json = Json::parse(text);
      if (json.at("event") == "notice")
        actions.emplace_back(
            Notice{Notice::Level::info, {.kind = kind_in(json), .message = json.at("message")}});
      if (json.at("event") == "warning")
        actions.emplace_back(Notice{Notice::Level::warning, finding_of(json.at("warning"))});
      if (json.at("event") == "checkpoint") actions.emplace_back(CheckpointKept{});
      if (const auto verdict = json.at("event") == "restart" ? verdict_of(json) : std::nullopt)
        actions.emplace_back(Decided{*verdict});
      if (json.at("event") == "chief") actions.emplace_back(NewChief{json.at("task")});
    } catch (const Json::exception&) {
      continue;
    }
  }
  return actions;
}

void EventLog::record(Time time, const Event& event) { unwritten_ += line_for(origin_ + time, event, plan_); }
void EventLog::record(Time time, const Action& action) {
  unwritten_ += line_for(origin_ + time, action, plan_);
}

void EventLog::record_restart(Time time, const Verdict& verdict) {
  Json fields = describe(Decided{verdict});
  fields.update({{"event", "restart"}, {"seconds", seconds(verdict.at())}});
  unwritten_ += line(origin_ + time, fields);
}

void EventLog::record_launch(Time time, const TaskLabel& label) {
  unwritten_ += line(origin_ + time, {{"event", "launch"},
                                      {"task", label.task},
                                      {"tag", label.tag},
                                      {"host", label.host},
                                      {"log", label.log}});
}

void EventLog::flush() {
  if (write_all(file_.get(), unwritten_)) {
    size_ += static_cast<off_t>(unwritten_.size());
  } else {
    [[maybe_unused]] const int cut = ftruncate(file_.get(), size_);
  }
  unwritten_.clear();
}

}  // namespace tpurun
