// All of it is CBOR, with named fields that may be missing. Unlike JSON, it keeps a file name that is not
// UTF-8.
#include "launcher/record/journal.h"

#include <fcntl.h>

#include <cstring>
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
       useful_until, has_saved, can_step_back, checkpoint, safe_checkpoint, stepped_at, faulted_at, set_up,
       is_uploaded)

namespace run {
STORED(Stint, from, until, has_saved, can_step_back, stepped, faulted, noticed)
STORED(Silence, host, length, noted_at)
STORED(Roster, seats, absent, shunned)
STORED(History, verdicts, outputs_written, hook_time, unfetched, roster, stints, step_back, set_up)
STORED(State, phase, is_detached, has_had_turn, history, origin, hosts_taken, ending, verdict, stop,
       owes_fetch, owes_hook, trouble, silences, was_held, later_run)
STORED(Round, attempt, seats, origin, ending)
STORED(Ledger, rounds, history, is_confirmed, is_final, was_stopped)
}  // namespace run

STORED(Command, shell, arguments)
STORED(GitState, commit, is_dirty)
STORED(DataSet, from, to, version, hash, files, bytes)
STORED(RunFacts, id, name, started, command, hosts, git, data, queued)
STORED(MadeFile, host, name, bytes, to, hash, modified)
STORED(CloudLogin, host_key_alias, host_keys, known_hosts_files, proxy_command, key_hint, unreachable_hint)
STORED(Login, username, port, key_file, jump, host_keys, cloud)
STORED(Host, name, address, login, seat, is_absent)
STORED(Checkpoints, path, here, to)
STORED(Slice, name, project, zone, id, queued_resource, compute_path)
STORED(Vm, host, path, id)
STORED(Tpu, slices, vms)
STORED(Pods::Known, address, name, ip)
STORED(Pods, group, kubectl, port, known)
STORED(Transport, kind, command, job, pods)
STORED(Timeouts, connect, host, stall)
STORED(Container, image, engine, arguments, sudo)
STORED(Workdir, path, required, project)
STORED(DeclaredOutput, pattern, fetch, to)
STORED(ForwardedPort, port, host, local)
STORED(Hooks, after)
STORED(Queue, hosts)
STORED(Restart, most)
STORED(Plan, name, hooks, queue, restart, hosts, tpu, transport, timeouts, container, workdir, outputs,
       local_folder, log_limit, spares, seats, min_hosts, checkpoints, ports, began)
STORED(VoterPlace, host, spool)
STORED(SpoolCursor, folder, segment, offset, second)
STORED(Journal, run, state, arguments, folder, spec_text, folder_inode, rerun_arguments, repeated_data,
       first_snapshot, snapshot, queue_place, via_host, via_root, plan, warnings, outputs, earlier_outputs,
       awaits_fetch, voters, round, spools, events_read, gaps, has_remains, loans)

namespace {

using nlohmann::json;

constexpr int kFormat = 3;
constexpr std::string_view kOpen = "open", kDone = "done";
/// A file that has outgrown its content by so much is written anew.
constexpr size_t kMostSlack = size_t{256} << 10;

std::string to_cbor(const json& value) {
  std::string bytes;
  json::to_cbor(value, bytes);
  return bytes;
}

std::string make_entry(const json& fields, const run::State& state) {
  const std::string body = to_cbor(fields);
  const auto size = static_cast<uint32_t>(body.size());
  return std::string(reinterpret_cast<const char*>(&size), sizeof size)
      .append(body)
      .append(state.is_settled() ? kDone : kOpen);
}

/// No field is a float, and the library would turn one into an integer even if it does not fit.
bool has_float(const json& value) {
  return value.is_number_float() ||
         (value.is_structured() && std::any_of(value.begin(), value.end(), has_float));
}

json replay(std::string_view entries) {
  json fields = json::object();
  for (uint32_t size = 0; entries.size() >= sizeof size;
       entries.remove_prefix(sizeof size + size + kOpen.size())) {
    std::memcpy(&size, entries.data(), sizeof size);
    if (entries.size() < sizeof size + size + kOpen.size()) break;
    const json changed = json::from_cbor(entries.substr(sizeof size, size), true, false);
    if (!changed.is_object() || has_float(changed)) break;
    fields.update(changed);
  }
  return fields;
}

template <class T>
std::string to_bytes(const T& value) {
  return to_cbor({{"format", 1}, {"value", value}});
}

template <class T>
std::optional<T> from_bytes(const std::string& bytes) {
  try {
    const json stored = json::from_cbor(bytes);
    if (has_float(stored)) return std::nullopt;
    return stored.at("value").get<T>();
  } catch (const nlohmann::json::exception&) {
    return std::nullopt;
  }
}

}  // namespace

RunFacts Journal::facts() const {
  RunFacts facts = run;
  facts.earlier_attempts = state.history.verdicts;
  facts.attempts = static_cast<int>(earlier_attempts()) + 1;
  facts.stints = state.history.stints;
  facts.origin = state.origin;
  return facts;
}

std::optional<Journal> decode_journal(const std::string& bytes) { return from_bytes<Journal>(bytes); }

Journal load_journal(const std::string& directory) try {
  const json fields = replay(read_file(directory + run_file::kJournal, size_t{4} << 30).value_or(""));
  if (fields.value("format", 0) > kFormat) throw UsageError(directory + " was written by a later tpurun");
  return fields.empty() ? migrate_run(directory) : fields.get<Journal>();
} catch (const json::exception&) {
  return migrate_run(directory);
}

Journal require_journal(const std::string& directory) {
  if (Journal journal = load_journal(directory); !journal.folder.empty()) return journal;
  throw UsageError(directory + " does not say how its run was started");
}

std::optional<Journal> load_unsettled_journal(const std::string& directory) try {
  const Fd file = open_to_read(directory + run_file::kJournal);
  if (file ? read_at(file.get(), size_of_file(file.get()) - kDone.size(), kDone.size()) == kDone
           : date_of(directory + run_file::kReport) != 0)
    return std::nullopt;
  return load_journal(directory);
} catch (const UsageError&) {
  return std::nullopt;
}

bool JournalWriter::commit(const Journal& journal) {
  json fields = journal;
  fields["format"] = kFormat;
  json changed = json::object();
  std::map<std::string, std::string> encoded;
  size_t whole_size = 0;
  for (const auto& [name, value] : fields.items()) {
    whole_size += (encoded[name] = to_cbor(value)).size();
    if (encoded[name] != written_[name]) changed[name] = value;
  }
  if (changed.empty()) return true;

  const run::State& state = journal.state;
  const bool must_last =
      changed.contains("state") && (!journal.plan.hooks.after.empty() || state.is_detached);
  const std::string path = directory_ + run_file::kJournal;
  const uint64_t size = size_of_file(file_.get());
  if (!file_ || size > (4 * whole_size) + kMostSlack) {
    const bool replaces = date_of(path) != 0 || has_earlier_format(directory_);
    if (!(must_last || replaces ? commit_file : replace_file)(path, make_entry(fields, state), 0600))
      return false;
    if (!file_) remove_earlier_formats(directory_);
    file_.reset(open(path.c_str(), O_WRONLY | O_CLOEXEC));
  } else if (!write_at(file_.get(), size, make_entry(changed, state)) ||
             (must_last && fdatasync(file_.get()) != 0)) {
    const int reason = errno;
    if (ftruncate(file_.get(), static_cast<off_t>(size)) != 0) file_.reset();
    errno = reason;
    return false;
  }
  written_ = std::move(encoded);
  return true;
}

MadeFiles load_made_files(const std::string& run_directory) {
  const std::optional<std::string> bytes = read_file(run_directory + run_file::kMadeFiles, size_t{1} << 30);
  return bytes ? from_bytes<MadeFiles>(*bytes).value_or(MadeFiles{}) : MadeFiles{};
}

void store_made_files(const std::string& run_directory, const MadeFiles& files) {
  replace_file(run_directory + run_file::kMadeFiles, to_bytes(files));
}

Strings list_settled_runs() {
  const std::string text = file_text(state_folder() + "/settled");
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
