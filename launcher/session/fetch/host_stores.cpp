#include "launcher/session/fetch/host_stores.h"

#include "launcher/protocol/fields.h"
#include "launcher/session/fetch/fetching.h"

namespace tpurun {

using namespace checkpoint;

HostStores::HostStores(const Plan& plan, Fleet& fleet)
    : plan_(plan), group_(fleet, plan, {.to_workplace = true}), lines_(plan.hosts.size()) {
  for (const Response& response : ask_all(ListCheckpoints{})) {
    for (const Checkpoint& each : response.checkpoints) {
      const auto is_read = [](const SavedFile& file) {
        return file.hash || !file.target.empty() || file.is_log;
      };
      if (each.id > newest_.id && each.is_trusted() && all_of(each.files, is_read)) newest_ = each;
    }
  }
}

Call HostStores::call(size_t host) {
  return [this, host](Request request) -> Pending {
    lines_[host].requests.push_back(std::move(request));
    ++lines_[host].unawaited;
    return [this, host] { return await(host); };
  };
}

std::map<Content, size_t> HostStores::find(const SavedFiles& files) {
  std::map<Content, size_t> holders;
  const std::vector<Response> responses = ask_all(FindLacking{files});
  for (size_t host = 0; host < responses.size(); ++host) {
    std::set<Content> lacking;
    for (const SavedFile& file : responses[host].error.empty() ? responses[host].lacking : files)
      lacking.insert(content_of(file));
    for (const SavedFile& file : files) {
      if (!lacking.contains(content_of(file))) holders.emplace(content_of(file), host);
    }
  }
  return holders;
}

std::vector<Response> HostStores::ask_all(const Request& request) {
  const auto pending =
      mapped(std::views::iota(size_t{0}, lines_.size()), [&](size_t host) { return call(host)(request); });
  return mapped(pending, [](const Pending& each) { return each(); });
}

/// All requests that have been made go out together once one response is needed.
Response HostStores::await(size_t host) {
  const auto next_order = [this](size_t to) -> std::optional<Order> {
    Line& line = lines_[to];
    if (line.sent == line.requests.size()) return std::nullopt;
    return AskStore{store_place_of(plan_), fields::encode(line.requests[line.sent++])};
  };
  const auto take = [this](size_t from, const FilesRead& answer) {
    const FileChunk& chunk = answer.chunks.at(0);
    lines_[from].responses.push_back(chunk.error.empty() ? fields::decode<Response>(chunk.bytes)
                                                         : Response{chunk.error});
  };
  std::deque<Response>& responses = lines_[host].responses;
  if (responses.empty()) {
    group_.stream(next_order, take);
    for (size_t i = 0; i < lines_.size(); ++i) {
      Line& line = lines_[i];
      line.responses.resize(line.unawaited,
                            {group_.trouble(i).value_or(Refused{.reason = "no answer"}).reason});
      line = {.responses = std::move(line.responses), .unawaited = line.unawaited};
    }
  }
  Response response = std::move(responses.front());
  responses.pop_front();
  --lines_[host].unawaited;
  if (!response.error.empty()) response.error = plan_.hosts[host].name + ": " + response.error;
  return response;
}

}  // namespace tpurun
