#include "launcher/record/journal.h"

#include <csignal>
#include <set>

#include "base/owner_lock.h"
#include "launcher/record/json.h"
#include "launcher/record/reading.h"
#include "launcher/record/run_directory.h"

namespace tpurun {
namespace {

// Format 1 only has the first, while the run may be on its hosts.
constexpr const char *kDetached = "/detached", *kState = "/run.state", *kVia = "/run.via",
                     *kViaRoot = "/run.via-root";

/// Both kept in one map what the journal has under `state`, and much of the rest under the same names.
Journal convert(const std::string& bytes) try {
  nlohmann::json stored = nlohmann::json::from_cbor(bytes);
  nlohmann::json& old = stored["value"];
  nlohmann::json history = old;
  history["verdicts"] = old["run"]["earlier_attempts"];
  history["stints"] = old["run"].value("stints", nlohmann::json::array());
  old["voters"] = old.value("stewards", nlohmann::json::array());
  old["state"] = {{"history", history},
                  {"origin", old["origin"]},
                  {"ending", old["result"]},
                  {"is_detached", old["is_handed_over"]},
                  {"hosts_taken", old.value("queue_hosts", Strings{})}};
  std::string converted;
  nlohmann::json::to_cbor(stored, converted);
  return decode_journal(converted).value_or(Journal{});
} catch (const nlohmann::json::exception&) {
  return {};
}

}  // namespace

Journal migrate_run(const std::string& directory) {
  const std::optional<Verdict> verdict = read_verdict(directory);
  const bool is_on_hosts = !verdict && date_of(directory + kDetached) != 0;
  Journal journal = convert(read_file(directory + (is_on_hosts ? kDetached : kState), SIZE_MAX).value_or(""));
  if (journal.run.id.empty()) journal.run = read_run_facts(directory);
  const std::string via = file_text(directory + kVia);
  journal.via_host = via.substr(0, via.find('\n'));
  journal.via_root = read_file(directory + kViaRoot).value_or(via.substr(via.find('\n') + 1));

  run::State& state = journal.state;
  state.history.stints.resize(state.history.verdicts.size());
  state.verdict = verdict;
  state.has_had_turn = !journal.plan.hosts.empty();
  if (verdict) {
    state.phase = run::Phase::ended;
  } else if (is_on_hosts) {
    state.phase = state.ending        ? run::Phase::fetching
                  : state.is_detached ? run::Phase::detached
                                      : run::Phase::replicated;
    state.is_detached = true;
    // The controller reads the spec, and forgets a hook that is not there.
    state.owes_hook = contains(journal.spec_text + join(journal.arguments, " "), "after");
  } else {
    state.is_detached = date_of(directory + "/run.watcher") != 0 && date_of(journal.queue_place) != 0;
    state.phase = state.is_detached ? run::Phase::queued : run::Phase::supervised;
  }
  return journal;
}

bool has_earlier_format(const std::string& directory) {
  return date_of(directory + kDetached) + date_of(directory + kState) != 0;
}

void remove_earlier_formats(const std::string& directory) {
  for (const char* name : {kDetached, kState, kVia, kViaRoot}) unlink((directory + name).c_str());
}

void signal_earlier_release(const std::string& folder, RunRequest request) {
  constexpr int kStop = 50, kResign = 54;
  if (!ends_job(request) && request != RunRequest::resign) return;
  const int signal = ends_job(request) ? kStop : kResign;
  // To those releases, a second stop means not to wait for the outputs.
  static std::set<std::pair<pid_t, int>> sent;
  const pid_t owner = find_named_holder(folder + run_file::kOwner);
  if (owner != 0 && sent.emplace(owner, signal).second) kill(owner, signal);
}

}  // namespace tpurun
