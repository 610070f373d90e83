#include "launcher/agent/prepare/metadata.h"

#include <fmt/core.h>
#include <sys/socket.h>

#include "base/network.h"
#include "base/timestamp.h"
#include "launcher/agent/watch/accelerators.h"
#include "launcher/agent/watch/processes.h"
#include "launcher/record/json.h"

namespace tpurun::agent {
namespace {

constexpr Duration kTimeout = 1s, kLongestPoll = 70s;
constexpr size_t kLargestReply = size_t{4} << 20;

struct Value {
  int status = 0;  ///< 0 if no answer came.
  std::string text, etag;
};

/// A static program cannot look a name up.
std::optional<Endpoint> endpoint_of(const std::string& host) {
  const size_t colon = host.rfind(':');
  const std::string name = host.substr(0, colon);
  const int64_t port = colon == std::string::npos ? 80 : number_in(host.substr(colon + 1));
  return Endpoint::parse(name == "metadata.google.internal" ? "169.254.169.254"
                         : name == "localhost"              ? "127.0.0.1"
                                                            : name,
                         static_cast<int>(port));
}

/// In HTTP 1.0 an answer ends with its connection, and is never in chunks.
Value ask(const std::string& host, const std::string& key, Duration timeout = kTimeout) {
  const Time deadline = monotonic_now() + timeout;
  const std::optional<Endpoint> endpoint = endpoint_of(host);
  const Fd line = endpoint ? begin_connect(*endpoint) : Fd();
  const auto await = [&](short event) {
    pollfd wanted{line.get(), event, 0};
    return line && monotonic_now() < deadline &&
           poll(&wanted, 1, static_cast<int>((deadline - monotonic_now()).count()) + 1) > 0;
  };
  const std::string request = fmt::format(
      "GET /computeMetadata/v1/instance/{} HTTP/1.0\r\nHost: {}\r\nMetadata-Flavor: Google\r\n\r\n", key,
      host);
  if (!await(POLLOUT) || send(line.get(), request.data(), request.size(), MSG_NOSIGNAL) < 0) return {};
  std::string reply;
  std::array<char, 4096> piece{};
  for (ssize_t count = 1; count > 0; reply.append(piece.data(), static_cast<size_t>(count))) {
    if (reply.size() > kLargestReply || !await(POLLIN)) return {};
    count = recv(line.get(), piece.data(), piece.size(), 0);
    if (count < 0) return {};
  }
  const size_t end = reply.find("\r\n\r\n");
  if (end == std::string::npos || end < 12) return {};
  Value value{number_in<int>(reply.substr(9, 3))};
  if (value.status == 200) value.text = trim(std::string_view(reply).substr(end));
  for (const std::string_view header : split(std::string_view(reply).substr(0, end), '\n')) {
    if (lower(header).starts_with("etag:")) value.etag = trim(header.substr(5));
  }
  return value;
}

/// A VM that migrates goes on running.
Problem notice_in(const std::string& value) {
  if (value == "TRUE") return Problem::preempted;
  return value.starts_with("TERMINATE") ? Problem::maintenance : Problem::none;
}

/// Its fields come in two spellings, and it holds an error if nothing is planned.
std::string read_planned_maintenance(const std::string& host) {
  const Json plan = Json::parse(ask(host, "upcoming-maintenance?alt=json").text, nullptr, false);
  if (!plan.contains("maintenance_status") && !plan.contains("maintenanceStatus")) return {};
  for (const char* key : {"window_start_time", "windowStartTime"}) {
    if (plan.contains(key) && plan[key].is_string())
      return printable(plan[key].get<std::string>().substr(0, 40));
  }
  return "some time soon";
}

Metadata read_notices(const std::string& host) {
  const Value preempted = ask(host, "preempted");
  if (preempted.status == 0) return {};
  const Problem notice = notice_in(preempted.text);
  return {true, notice != Problem::none ? notice : notice_in(ask(host, "maintenance-event").text),
          read_planned_maintenance(host)};
}

}  // namespace

std::string own_metadata_host() {
  if (std::string named = environment_value("GCE_METADATA_HOST"); !named.empty()) return named;
  return file_text("/sys/class/dmi/id/product_name").starts_with("Google") ? "metadata.google.internal" : "";
}

SliceFacts parse_tpu_env(std::string_view text) {
  const std::string lines = replace_all(std::string(text), "'", "");
  const auto field = [&](const char* name) { return lower(proc_field(lines, name)); };
  SliceFacts slice{.type = field("ACCELERATOR_TYPE"), .chip_grid = replace_all(field("TOPOLOGY"), "x", ",")};
  if (std::ranges::count(slice.chip_grid, ',') == 1) slice.chip_grid += ",1";
  const std::string hosts = field("HOST_BOUNDS");
  const std::string chips = field("CHIPS_PER_HOST_BOUNDS");
  if (!slice.chip_grid.empty() || split(hosts, ',').size() != 3 || split(chips, ',').size() != 3)
    return slice;
  Strings sides;
  for (size_t i = 0; i < 3; ++i) {
    const auto side = [i](const std::string& bounds) { return number_in(split(bounds, ',')[i]) % 65536; };
    sides.push_back(std::to_string(side(hosts) * side(chips)));
  }
  slice.chip_grid = join(sides, ",");
  return slice;
}

Metadata read_metadata(const std::string& host) {
  Metadata found = read_notices(host);
  const std::optional<int64_t> worker =
      found.is_there ? parse_integer(ask(host, "attributes/agent-worker-number").text) : std::nullopt;
  if (!worker || *worker < 0 || *worker >= kMostRanks) return found;
  found.slice = parse_tpu_env(ask(host, "attributes/tpu-env").text);
  found.slice.worker = static_cast<int>(*worker);
  if (found.slice.type.empty()) found.slice.type = lower(ask(host, "attributes/accelerator-type").text);
  // Each is NAME:ID:ADDRESS.
  const std::string endpoints = ask(host, "attributes/worker-network-endpoints").text;
  for (const std::string_view endpoint : split(endpoints, ','))
    found.slice.addresses.emplace_back(trim(split(endpoint, ':').back()));
  if (endpoints.empty()) found.slice.chip_grid.clear();
  return found;
}

NoticeWatch::NoticeWatch(std::string host, Metadata first, std::function<void(const Metadata&)> on_change)
    : host_(std::move(host)), latest_(std::move(first)), on_change_(std::move(on_change)) {
  hold_back(latest_);
}

/// A VM with GPUs gets its notice of maintenance an hour ahead, and should train for most of that hour.
void NoticeWatch::hold_back(Metadata& read) {
  constexpr Duration kAhead = 1h, kForLastSave = 2min;
  const std::optional<Time> start = parse_timestamp(read.planned_maintenance);
  if (read.notice != Problem::maintenance || !latest_.slice.type.empty() ||
      (accelerators().gpu_files.empty() && !start))
    return;
  const Duration left = std::min(start ? *start - wall_clock_now() : kAhead, kAhead);
  maintenance_due_ = std::min(maintenance_due_.value_or(kNever), monotonic_now() + left - kForLastSave);
  if (monotonic_now() >= *maintenance_due_) return;
  read.notice = Problem::none;
  if (read.planned_maintenance.empty()) read.planned_maintenance = "some time within an hour";
}

void NoticeWatch::on_shutdown() {
  if (!maintenance_due_) return;
  maintenance_due_ = Time{};
  take({true, Problem::maintenance, latest_.planned_maintenance});
}

void NoticeWatch::take(Metadata read) {
  hold_back(read);
  const bool is_news = (read.notice != Problem::none && !has_notice()) ||
                       read.planned_maintenance != latest_.planned_maintenance;
  if (!read.is_there || !is_news) return;
  if (!has_notice()) latest_.notice = read.notice;
  latest_.planned_maintenance = read.planned_maintenance;
  on_change_(latest_);
}

void NoticeWatch::refresh(const std::function<void()>& then) {
  next_read_ = monotonic_now() + 1min;
  reading_.run([host = host_] { return read_notices(host); },
               [this, then](const Metadata& read) {
                 take(read);
                 then();
               });
}

void NoticeWatch::await_change(Key& key) {
  const std::string query =
      key.etag.empty() ? "" : "?wait_for_change=true&timeout_sec=60&last_etag=" + key.etag;
  key.waiting.run([host = host_, path = key.name + query] { return ask(host, path, kLongestPoll); },
                  [this, &key](const Value& value) {
                    // A server that does not wait, or is not there, is not asked without a pause.
                    const bool has_moved_on =
                        std::exchange(key.etag, value.etag) != value.etag && value.status == 200;
                    key.next_ask = monotonic_now() + (has_moved_on ? 0ms : 500ms);
                    // Only the plan tells how long a notice of maintenance leaves.
                    const Problem notice = notice_in(value.text);
                    if (notice == Problem::maintenance && (has_moved_on || !maintenance_due_)) refresh([] {});
                    if (notice == Problem::preempted) take({true, notice, latest_.planned_maintenance});
                  });
}

void NoticeWatch::watch(Poller& poller) {
  for (Key& key : keys_) {
    if (!has_notice() && !key.waiting.is_busy() && poller.due(key.next_ask)) await_change(key);
    key.waiting.watch(poller);
  }
  // It is unknown whether one can wait for planned maintenance.
  if (poller.due(next_read_)) refresh([] {});
  if (!has_notice() && !reading_.is_busy() && maintenance_due_ && poller.due(*maintenance_due_))
    refresh([this] {
      if (!has_notice()) maintenance_due_.reset();
    });
  reading_.watch(poller);
}

}  // namespace tpurun::agent
