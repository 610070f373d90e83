#include "launcher/agent/watch/recorder.h"

#include <fmt/core.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <cmath>

#include "launcher/agent/watch/processes.h"
#include "launcher/protocol/programs.h"
#include "launcher/record/json.h"

namespace tpurun::agent {
namespace {

constexpr int64_t kSecond = 1'000'000;
constexpr size_t kLatestKept = 8, kStepsRemembered = 32, kMostArrivals = 256, kLargestDump = size_t{64} << 20;
/// Up to this many ranks, every arrival is sent.
constexpr int kRanksUnsampled = 64;

Duration as_duration(int64_t microseconds) { return Duration(std::max<int64_t>(microseconds, 0) / 1000); }

/// Empty where ranks may differ, as in a gather.
std::string data_of(const Json& entry, const std::string& operation) {
  if (!programs::is_one_of(operation, {"all_reduce", "reduce", "_reduce_scatter_base", "_all_gather_base"}))
    return {};
  Strings tensors;
  for (size_t i = 0; i < entry.at("input_sizes").size(); ++i) {
    uint64_t count = 1;
    for (const Json& length : entry["input_sizes"][i]) count *= length.get<uint64_t>();
    tensors.push_back(fmt::format("{} {}", count, entry.at("input_dtypes").at(i).get<std::string>()));
  }
  return join_some(tensors);
}

/// NCCL never ends the entries of a coalesced group, but only the one that follows them.
void end_overtaken(RecorderEntries& entries) {
  std::set<std::string_view> has_later_end;
  for (RecorderEntry& entry : std::views::reverse(entries)) {
    if (entry.call.backend != "nccl") continue;
    entry.has_ended = entry.has_ended || has_later_end.contains(entry.call.group);
    if (entry.has_ended) has_later_end.insert(entry.call.group);
  }
}

/// The body of the answer; empty if this PyTorch has no such handler.
std::optional<std::string> ask_server(int pid, int fd, const char* handler) {
  const Fd server(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const timeval timeout{1, 0};
  for (const int option : {SO_RCVTIMEO, SO_SNDTIMEO})
    setsockopt(server.get(), SOL_SOCKET, option, &timeout, sizeof timeout);
  sockaddr_un address{AF_UNIX};
  proc_path(pid, "fd/" + std::to_string(fd)).copy(std::data(address.sun_path), sizeof address.sun_path - 1);
  const std::string request =
      fmt::format("POST /handler/{} HTTP/1.1\r\nConnection: close\r\nContent-Length: 0\r\n\r\n", handler);
  if (connect(server.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 ||
      send(server.get(), request.data(), request.size(), MSG_NOSIGNAL) < 0)
    return std::nullopt;
  const std::optional<std::string> answer = read_all(server.get(), kLargestDump);
  const size_t head = answer ? answer->find("\r\n\r\n") : std::string::npos;
  if (!answer || head == std::string::npos) return std::nullopt;
  return answer->starts_with("HTTP/1.1 200") ? answer->substr(head + 4) : "";
}

}  // namespace

std::optional<RecorderEntries> parse_recorder(std::string_view json) try {
  const Json dumped = Json::parse(json);
  RecorderEntries entries;
  if (!dumped.contains("entries")) return entries;
  for (const Json& entry : dumped["entries"]) {
    // As in "gloo:all_reduce" and "nccl:send 0->1".
    const std::string name = entry.at("profiling_name");
    const std::string operation = name.substr(name.find(':') + 1);
    const int64_t number = entry.value("is_p2p", false) ? 0 : entry.at("collective_seq_id").get<int64_t>();
    entries.push_back({{entry.at("process_group").at(0), number, operation, data_of(entry, operation),
                        name.substr(0, name.find(':'))},
                       entry.at("time_created_ns").get<int64_t>() / 1000,
                       entry.value("retired", false) || entry.value("state", "") == "completed"});
  }
  return entries;
} catch (const Json::exception&) {
  return std::nullopt;
}

std::optional<RecorderEntries> read_recorder(int pid, int fd) {
  const ProcessStat process = stat_of(pid);
  if (process.dead() || process.is_stopped()) return std::nullopt;
  RecorderEntries all;
  // NCCL has a recorder of its own.
  for (const char* handler : {"fr_trace_json", "dump_nccl_trace_json"}) {
    const std::optional<std::string> body = ask_server(pid, fd, handler);
    if (!body) return std::nullopt;
    append(all, parse_recorder(*body).value_or(RecorderEntries{}));
  }
  return all;
}

RankLog::RankLog(Recorded who, int server_fd, int world_size, int64_t now)
    : state_(std::move(who)),
      server_fd_(server_fd),
      world_size_(world_size),
      joined_at_(now),
      sent_at_(now) {}

void RankLog::join(const std::string& group, int size) { groups_[group].size = size; }

bool RankLog::update(RecorderEntries entries, int64_t now) {
  if (is_capturing_) return false;
  // Those of a world that has been destroyed have the same names and numbers.
  std::erase_if(entries, [&](const RecorderEntry& entry) { return entry.began < joined_at_; });
  std::ranges::stable_sort(entries, {}, &RecorderEntry::began);
  end_overtaken(entries);
  const int stride = (world_size_ + kRanksUnsampled - 1) / kRanksUnsampled;
  state_.longest_step = {};
  state_.latest.clear();
  for (size_t i = 0; i < entries.size(); ++i) {
    const auto& [call, began, has_ended] = entries[i];
    Group& group = groups_[call.group];
    int64_t& entered = group.entered[call.backend];
    // NCCL notes when a call was enqueued, which says nothing of when the GPU got there.
    const bool is_timed = call.backend != "nccl" && call.number / 16 % stride == 0;
    if (call.number > entered && is_timed && group.unsent.size() < kMostArrivals)
      group.unsent.push_back({call.number, began});
    entered = std::max(entered, call.number);
    if (i + kStepsRemembered >= entries.size())
      state_.longest_step =
          std::max(state_.longest_step, as_duration(began - (i > 0 ? entries[i - 1].began : joined_at_)));
    if (i + kLatestKept >= entries.size()) state_.latest.push_back(call);
  }
  list_groups();
  if (entries.empty()) return false;
  last_ = entries.back();
  state_.has_recorder = true;
  measure_rate(now);

  // In a large job, short waits would flood the supervisor.
  const auto first = std::ranges::find(entries, false, &RecorderEntry::has_ended);
  const int64_t long_wait = std::min(kSecond * (1 + world_size_ / 256), 4 * kSecond);
  const bool is_waiting = first != entries.end() && now - first->began >= long_wait;
  state_.waited = is_waiting ? as_duration(now - first->began) : 0ms;
  return std::exchange(state_.awaited, is_waiting ? std::optional(first->call) : std::nullopt) !=
         state_.awaited;
}

void RankLog::list_groups() {
  state_.groups.clear();
  for (const auto& [name, group] : groups_) {
    if (group.entered.empty()) state_.groups.push_back({name});
    for (const auto& [backend, entered] : group.entered) state_.groups.push_back({name, entered, backend});
  }
}

void RankLog::set_capturing(bool is_capturing) {
  is_capturing_ = is_capturing;
  last_.reset();
  state_ = {state_.task, state_.pid, state_.rank};
}

void RankLog::measure_rate(int64_t now) {
  int64_t& count = counts_[now];
  for (const GroupProgress& group : state_.groups) count += group.entered;
  const int64_t window = std::max(10 * kSecond, 3000 * state_.longest_step.count());
  counts_.erase(counts_.begin(), counts_.lower_bound(now - window));
  const auto [since, before] = *counts_.begin();
  if (now > since)
    rate_ =
        std::round(100.0 * kSecond * static_cast<double>(count - before) / static_cast<double>(now - since)) /
        100;
}

void RankLog::fail(int64_t now) {
  if (!last_ || state_.awaited) return;
  state_.awaited = last_->call;
  state_.waited = as_duration(now - last_->began);
}

std::vector<Arrivals> RankLog::take_arrivals(int64_t now) {
  std::vector<Arrivals> due;
  if (now < sent_at_ + 3 * kSecond) return due;
  sent_at_ = now;
  for (auto& [name, group] : groups_) {
    if (!group.unsent.empty())
      due.push_back({state_.task, state_.rank, name, group.size, now, std::exchange(group.unsent, {})});
  }
  return due;
}

}  // namespace tpurun::agent
