// Both are CBOR, with named fields that may be missing. Unlike JSON, it keeps a file name that is not UTF-8.
#include "launcher/record/detachment.h"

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

namespace tpurun {

#define STORED NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT
STORED(Finding, kind, rank, host, message, hint, evidence, notes)
STORED(Verdict, outcome, exit_code, cause, at)
STORED(Status, code, signal)
STORED(RankSummary, rank, host, state, status, device, process_index)
STORED(WrittenFile, output, name, path, size, modified, inode, mode)
STORED(Summary, verdict, warnings, ranks, written, unsafe_for)
STORED(RunFacts, id, name, started, attempts, earlier_attempts)
STORED(CloudLogin, host_key_alias, host_keys, known_hosts_files, proxy_command, key_hint, unreachable_hint)
STORED(Login, username, port, key_file, jump, host_keys, cloud)
STORED(Host, name, address, login)
STORED(Slice, name, project, zone, id, queued_resource)
STORED(Tpu, slices)
STORED(Transport, kind, command)
STORED(Timeouts, connect, host)
STORED(Plan, name, hosts, tpu, transport, timeouts)
STORED(SpoolCursor, folder, segment, offset)
STORED(Detachment, run, arguments, folder, spec_text, warnings, outputs_written, origin, is_handed_over, plan,
       spools, events_read, gaps, result)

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

}  // namespace

bool save_detachment(const std::string& directory, const Detachment& detachment) {
  return replace_file(directory + run_file::kDetached, to_bytes(detachment), 0600);
}
std::optional<Detachment> load_detachment(const std::string& directory) {
  return from_bytes<Detachment>(read_file(directory + run_file::kDetached).value_or(""));
}
std::string encode_summary(const Summary& summary) { return to_bytes(summary); }
std::optional<Summary> decode_summary(const std::string& bytes) { return from_bytes<Summary>(bytes); }

}  // namespace tpurun
