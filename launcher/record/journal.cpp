// All of it is CBOR, with named fields that may be missing. Unlike JSON, it keeps a file name that is not
// UTF-8.
#include "launcher/record/journal.h"

#include <nlohmann/json.hpp>

#include "launcher/record/run_directory.h"

template <class T>
struct nlohmann::adl_serializer<std::optional<T>> {
  static void to_json(json& out, const std::optional<T>& value) { out = value ? json(*value) : json(); }
  static void from_json(const json& in, std::optional<T>& value) {
    value = in.is_null() ? std::nullopt : std::optional(in.get<T>());
  }
};

template <>
struct nlohmann::adl_serializer<tpurun::Duration> {
  static void to_json(json& out, tpurun::Duration value) { out = value.count(); }
  static void from_json(const json& in, tpurun::Duration& value) {
    value = tpurun::Duration(in.get<int64_t>());
  }
};

template <>
struct nlohmann::adl_serializer<tpurun::Problem> {
  static void to_json(json& out, tpurun::Problem value) { out = problem_name(value); }
  static void from_json(const json& in, tpurun::Problem& value) {
    value = tpurun::problem_named(in.get<std::string>());
  }
};

// These two have no default, so a record that lacks its verdict cannot be read as a success.
template <>
struct nlohmann::adl_serializer<tpurun::Verdict> {
  static void to_json(json& out, const tpurun::Verdict& verdict);
  static tpurun::Verdict from_json(const json& in);
};

template <>
struct nlohmann::adl_serializer<tpurun::Ending> {
  static void to_json(json& out, const tpurun::Ending& ending);
  static tpurun::Ending from_json(const json& in);
};

namespace tpurun {

#define STORED NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT
STORED(Finding, kind, rank, host, message, hint, evidence, notes, deed)
STORED(Status, code, signal)
STORED(RankSummary, rank, host, state, status, device, process_index)
STORED(WrittenFile, output, name, path, size, modified, inode, mode, target, condition)
STORED(HostFile, host, file)
STORED(CheckpointFacts, basis, is_safe, age)
STORED(Summary, warnings, ranks, written, unsafe_for, silent_hosts, recovered, absent, launched_at,
       useful_until, has_saved, can_step_back, checkpoint, safe_checkpoint)

namespace run {
STORED(Stint, from, until, has_saved, can_step_back)
STORED(Silence, host, length, noted_at)
STORED(Roster, seats, absent, shunned)
STORED(History, verdicts, outputs_written, hook_time, unfetched, roster, stints, step_back, silences,
       was_held)
STORED(Round, attempt, seats, origin, ending)
STORED(Ledger, rounds, history, is_confirmed, is_final, was_stopped)
}  // namespace run

STORED(Command, shell, arguments)
STORED(GitState, commit, is_dirty)
STORED(RunFacts, id, name, started, attempts, earlier_attempts, command, hosts, git, stints)
STORED(CloudLogin, host_key_alias, host_keys, known_hosts_files, proxy_command, key_hint, unreachable_hint)
STORED(Login, username, port, key_file, jump, host_keys, cloud)
STORED(Host, name, address, login, seat, is_absent)
STORED(Checkpoints, path, here)
STORED(Slice, name, project, zone, id, queued_resource, compute_path)
STORED(Vm, host, path, id)
STORED(Tpu, slices, vms)
STORED(Transport, kind, command)
STORED(Timeouts, connect, host, stall)
STORED(Container, image, engine, arguments, sudo)
STORED(Workdir, path, required, project)
STORED(DeclaredOutput, pattern, fetch, to)
STORED(ForwardedPort, port, host, local)
STORED(Plan, name, hosts, tpu, transport, timeouts, container, workdir, outputs, local_folder, log_limit,
       spares, seats, min_hosts, checkpoints, ports)
STORED(VoterPlace, host, spool)
STORED(SpoolCursor, folder, segment, offset)
STORED(RunState, run, arguments, folder, spec_text, folder_inode, rerun_arguments, first_snapshot, snapshot,
       warnings, outputs_written, outputs, earlier_outputs, unfetched, awaits_fetch, hook_time, origin,
       is_handed_over, plan, spools, events_read, gaps, result, roster, voters, round, queue_place,
       queue_hosts, step_back, silences, was_held, owes_hook, has_remains)

namespace {

template <class T>
std::string to_bytes(const T& value) {
  std::string bytes;
  nlohmann::json::to_cbor({{"format", 1}, {"value", value}}, bytes);
  return bytes;
}

template <class T>
std::optional<T> from_bytes(const std::string& bytes) {
  try {
    return nlohmann::json::from_cbor(bytes).at("value").get<T>();
  } catch (const nlohmann::json::exception&) {
    return std::nullopt;
  }
}

std::optional<RunState> read_state(const std::string& path) {
  return from_bytes<RunState>(read_file(path, size_t{4} << 30).value_or(""));
}

}  // namespace

void RunState::adopt(const History& history) {
  run.earlier_attempts = history.verdicts;
  run.attempts = static_cast<int>(history.verdicts.size()) + 1;
  run.stints = history.stints;
  outputs_written = history.outputs_written;
  hook_time = history.hook_time;
  unfetched = history.unfetched;
  roster = history.roster;
  step_back = history.step_back;
  silences = history.silences;
  was_held = history.was_held;
}

bool save_state(const std::string& directory, const RunState& state) {
  return replace_file(directory + run_file::kState, to_bytes(state), 0600);
}
std::optional<RunState> load_state(const std::string& directory) {
  return read_state(directory + run_file::kState);
}
RunState require_state(const std::string& directory) {
  if (std::optional<RunState> state = load_state(directory)) return *std::move(state);
  throw UsageError(directory + " does not say how its run was started, as those of earlier releases do not");
}
bool save_detachment(const std::string& directory, const RunState& detachment) {
  // With a result, it is the only record of that once the spools have gone.
  return (detachment.result ? commit_file : replace_file)(directory + run_file::kDetached,
                                                          to_bytes(detachment), 0600);
}
std::optional<RunState> load_detachment(const std::string& directory) {
  return read_state(directory + run_file::kDetached);
}
bool save_debt(const std::string& directory, const RunState& debt) {
  return commit_file(directory + run_file::kOwed, to_bytes(debt), 0600);
}
std::optional<RunState> load_debt(const std::string& directory) {
  return read_state(directory + run_file::kOwed);
}

Strings list_settled_runs() {
  const std::string text = read_file(state_folder() + "/settled").value_or("");
  const std::vector<std::string_view> ids = words(text);
  return {ids.begin(), ids.end()};
}

void note_settled_run(const std::string& run_id) {
  constexpr size_t kMostRemembered = 256;
  Strings ids = list_settled_runs();
  if (ids.size() >= kMostRemembered) ids.erase(ids.begin());
  ids.push_back(run_id);
  replace_file(state_folder() + "/settled", join(ids, "\n") + "\n");
}

std::string encode_ending(const Ending& ending) { return to_bytes(ending); }
std::optional<Ending> decode_ending(const std::string& bytes) { return from_bytes<Ending>(bytes); }
std::string encode_ledger(const run::Ledger& ledger) { return to_bytes(ledger); }
std::optional<run::Ledger> decode_ledger(const std::string& bytes) { return from_bytes<run::Ledger>(bytes); }

}  // namespace tpurun

void nlohmann::adl_serializer<tpurun::Verdict>::to_json(json& out, const tpurun::Verdict& verdict) {
  out = {{"outcome", verdict.outcome()},
         {"exit_code", verdict.exit_code()},
         {"cause", verdict.cause()},
         {"at", verdict.at()}};
}

tpurun::Verdict nlohmann::adl_serializer<tpurun::Verdict>::from_json(const json& in) {
  return tpurun::Verdict::restore(in.at("outcome").get<tpurun::Outcome>(), in.at("exit_code").get<int>(),
                                  in.at("cause").get<std::optional<tpurun::Finding>>(),
                                  in.at("at").get<tpurun::Duration>());
}

void nlohmann::adl_serializer<tpurun::Ending>::to_json(json& out, const tpurun::Ending& ending) {
  out = ending.summary;
  out["verdict"] = ending.verdict;
}

tpurun::Ending nlohmann::adl_serializer<tpurun::Ending>::from_json(const json& in) {
  return {in.at("verdict").get<tpurun::Verdict>(), in.get<tpurun::Summary>()};
}
