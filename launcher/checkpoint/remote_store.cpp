#include "launcher/checkpoint/remote_store.h"

#include <sys/resource.h>
#include <unistd.h>

#include <list>
#include <thread>

#include "launcher/protocol/fields.h"

namespace tpurun::checkpoint {
namespace {

constexpr Duration kConnectTimeout = 3500ms;  // Enough for two lost SYNs.

/// Hosts may have the same private address and port, and must not be taken for each other.
std::string key_of_store(const RunKey& key, const std::string& host) { return key + "/server/" + host; }

class Service {
 public:
  Service(std::string folder, int port, std::string key, Fd lifeline)
      : folder_(std::move(folder)),
        listener_(port, std::move(key),
                  [this](const peer::ConnectionPtr& caller, std::string_view) { admit(caller); }),
        lifeline_(std::move(lifeline)) {}

  void run() {
    work_in_background();
    while (lifeline_) {
      Poller poller;
      poller.on(lifeline_.get(), POLLIN, [this] { lifeline_.reset(); });
      std::erase_if(callers_, [](const peer::ConnectionPtr& caller) { return !caller->is_open(); });
      for (const peer::ConnectionPtr& caller : callers_) caller->watch(poller);
      listener_.watch(poller);
      poller.wait();
    }
  }

 private:
  void admit(const peer::ConnectionPtr& caller) {
    caller->on_message = [store = std::make_shared<Store>(store_for(folder_), folder_),
                          line = caller.get()](std::string_view request) {
      line->post(fields::encode(store->answer(fields::decode<Request>(request))));
    };
    callers_.push_back(caller);
    caller->post("welcome");
  }

  std::string folder_;
  peer::Listener listener_;
  Fd lifeline_;
  std::list<peer::ConnectionPtr> callers_;
};

}  // namespace

void work_in_background() {
  // Not the lowest priority, or a job that keeps every core busy would never have a safe checkpoint.
  constexpr int kNiceness = 10;
  setpriority(PRIO_PROCESS, static_cast<id_t>(gettid()), kNiceness);
}

StoreServer::StoreServer(std::string job_folder, const RunKey& key, const std::string& host) {
  Pipe lifeline = make_pipe();
  lifeline_ = std::move(lifeline.write);
  const auto service = std::make_shared<Service>(std::move(job_folder), port_, key_of_store(key, host),
                                                 std::move(lifeline.read));
  std::thread([service] { service->run(); }).detach();
}

void StoreClient::connect() {
  peer::Dial dial(addresses_for(server_.address, network_), server_.address.port,
                  key_of_store(key_, server_.host), "hello",
                  [this](const peer::ConnectionPtr& answered, std::string_view) { connection_ = answered; });
  for (const Time began = monotonic_now();;) {
    Poller poller;
    if (!dial.watch(poller) ||
        poller.due(began + (dial.picked_up_at() ? timeout_ : std::min(timeout_, kConnectTimeout))))
      return;
    poller.wait();
  }
}

Response StoreClient::ask(const Request& request) {
  if (!std::exchange(has_dialled_, true)) connect();
  if (!connection_)
    return {server_.host + " cannot be reached on port " + std::to_string(server_.address.port)};
  std::optional<Response> response;
  connection_->on_message = [&](std::string_view bytes) { response = fields::decode<Response>(bytes); };
  connection_->post(fields::encode(request));
  for (const Time end = monotonic_now() + timeout_; !response && connection_->is_open();) {
    Poller poller;
    if (poller.due(end)) break;
    connection_->watch(poller);
    poller.wait();
  }
  if (!response) connection_.reset();
  progress_();
  if (response && !response->error.empty()) response->error = server_.host + ": " + response->error;
  return response ? *std::move(response) : Response{server_.host + " has stopped answering"};
}

}  // namespace tpurun::checkpoint
