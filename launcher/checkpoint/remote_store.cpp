#include "launcher/checkpoint/remote_store.h"

#include <sys/resource.h>

#include <map>
#include <set>
#include <thread>

#include <sys/syscall.h>
#include "launcher/checkpoint/compile_cache.h"
#include "launcher/protocol/fields.h"

namespace tpurun::checkpoint {
namespace {

constexpr Duration kConnectTimeout = 3500ms;  // Enough for two lost SYNs.

/// Hosts may have the same private address and port, and must not be taken for each other.
std::string key_of_store(const RunKey& key, const std::string& host) { return key + "/store/" + host; }

class Service {
 public:
  Service(Served served, int port, std::string key, Fd lifeline)
      : served_(std::move(served)),
        listener_(port, std::move(key),
                  [this](const peer::ConnectionPtr& caller, std::string_view hello) {
                    admit(caller, std::string(hello));
                  }),
        lifeline_(std::move(lifeline)) {}

  void run() {
    work_in_background();
    while (lifeline_) {
      Poller poller;
      poller.on(lifeline_.get(), POLLIN, [this] { lifeline_.reset(); });
      std::erase_if(callers_, [](const peer::ConnectionPtr& caller) { return !caller->is_open(); });
      for (const peer::ConnectionPtr& caller : callers_) caller->watch(poller);
      listener_.watch(poller);
      if (!copies_.empty() && free_bytes_at(served_.spools) < kLeastRoomBesideCopies) drop_copies();
      poller.wait();
    }
  }

 private:
  template <class Answerer>
  static void serve(const peer::ConnectionPtr& caller, Answerer answerer) {
    caller->on_message = [own = std::make_shared<Answerer>(std::move(answerer)),
                          line = caller.get()](std::string_view request) {
      line->post(fields::encode(own->answer(fields::decode<Request>(request))));
    };
  }

  void admit(const peer::ConnectionPtr& caller, const std::string& name) {
    if (name.ends_with(kCacheSuffix)) {
      serve(caller, CompileCache(served_.compile_caches + "/" + leaf_of(name)));
    } else if (name == kDataName) {
      serve(caller, Store(served_.data));
    } else if (name.ends_with(kCopySuffix)) {
      mkdir(served_.spools.c_str(), 0700);
      serve(caller, Store(*copies_.insert(served_.spools + "/" + leaf_of(name)).first));
    } else {
      serve(caller, Store(store_for(served_.checkpoints), served_.checkpoints));
    }
    callers_.push_back(caller);
    caller->post("welcome");
  }

  /// The job needs the room more.
  void drop_copies() const {
    for (const std::string& folder : copies_) remove_tree(folder);
  }

  Served served_;
  peer::Listener listener_;
  Fd lifeline_;
  std::list<peer::ConnectionPtr> callers_;
  std::set<std::string> copies_;
};

struct Client {
  StoreAddress address;
  Duration timeout;
  Progress progress;
  peer::ConnectionPtr connection;
  std::string failure = " cannot be reached on port " + std::to_string(address.address.port);
  uint64_t asked = 0, answered = 0;
  std::map<uint64_t, Response> responses;  ///< By the numbers of their requests.

  void connect(const RunKey& key, const std::string& network, const std::string& hello) {
    peer::Dial dial(
        addresses_for(address.address, network), address.address.port, key_of_store(key, address.host), hello,
        [this](const peer::ConnectionPtr& picked_up, std::string_view) { connection = picked_up; });
    for (const Time began = monotonic_now();;) {
      Poller poller;
      if (!dial.watch(poller) ||
          poller.due(began + (dial.picked_up_at() ? timeout : std::min(timeout, kConnectTimeout))))
        break;
      poller.wait();
    }
    if (!connection) return;
    failure = " has stopped answering";
    connection->on_message = [this](std::string_view bytes) {
      responses[++answered] = fields::decode<Response>(bytes);
    };
  }

  Response await(uint64_t number) {
    for (const Time end = monotonic_now() + timeout; connection && answered < number;) {
      Poller poller;
      connection->watch(poller);
      poller.due(std::max(end, connection->heard_at() + timeout)) || !connection->is_open()
          ? connection.reset()
          : poller.wait();
    }
    progress();
    Response response = answered < number ? Response{address.host + failure} : std::move(responses[number]);
    if (answered >= number && !response.error.empty()) response.error = address.host + ": " + response.error;
    responses.erase(responses.begin(), responses.upper_bound(number));
    return response;
  }
};

}  // namespace

void work_in_background() {
  // Not the lowest priority, or a job that keeps every core busy would never have a safe checkpoint.
  constexpr int kNiceness = 10;
  setpriority(PRIO_PROCESS, static_cast<id_t>(syscall(SYS_gettid)), kNiceness);
}

StoreServer::StoreServer(Served served, const RunKey& key, const std::string& host, int port)
    : port_(port != 0 ? port : claims_.claim()) {
  Pipe lifeline = make_pipe();
  lifeline_ = std::move(lifeline.write);
  const auto service =
      std::make_shared<Service>(std::move(served), port_, key_of_store(key, host), std::move(lifeline.read));
  std::thread([service] { service->run(); }).detach();
}

Call call_store(const StoreAddress& address, const RunKey& key, const std::string& network, Duration timeout,
                Progress progress, const std::string& name) {
  const auto client = std::make_shared<Client>(Client{address, timeout, std::move(progress)});
  client->connect(key, network, name.empty() ? "checkpoints" : name);
  return [client](const Request& request) -> Pending {
    if (client->connection) client->connection->post(fields::encode(request));
    return [client, number = ++client->asked] { return client->await(number); };
  };
}

}  // namespace tpurun::checkpoint
