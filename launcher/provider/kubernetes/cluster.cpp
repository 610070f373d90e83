#include "launcher/provider/kubernetes/cluster.h"

#include <fmt/core.h>

#include <atomic>
#include <mutex>
#include <sstream>
#include <thread>

#include "base/child.h"
#include "base/interruption.h"
#include "base/local_socket.h"
#include "launcher/transport/shell.h"
#include "resolver/tpu/error.h"

namespace tpurun::kubernetes {
namespace {

struct Right {
  const char *verb, *group, *resource, *subresource;
};
constexpr std::array<Right, 8> kRights{{{"create", "batch", "jobs", ""},
                                        {"list", "batch", "jobs", ""},
                                        {"delete", "batch", "jobs", ""},
                                        {"create", "", "services", ""},
                                        {"list", "", "pods", ""},
                                        {"watch", "", "pods", ""},
                                        {"get", "", "pods", ""},
                                        {"create", "", "pods", "exec"}}};

TpuError error_of(const Finished& finished) {
  const std::string said = last_words(finished.err);
  if (finished.exit_code == 127)
    return {Problem::kubernetes, "there is no kubectl on this machine's PATH",
            "install it, and log in to the cluster"};
  if (contains(said, "Forbidden") || contains(said, "forbidden"))
    return {Problem::kubernetes, "the cluster refuses: " + said,
            "`tpurun check` names each right that is missing"};
  const bool is_away = contains_any(said, {"Unable to connect", "was refused", "connection refused",
                                           "timeout", "no route", "ServiceUnavailable", "TooManyRequests"});
  return {is_away ? Problem::api_unreachable : Problem::kubernetes, "kubectl says: " + said,
          is_away ? "check the network, and `kubernetes.context`" : ""};
}

/// kubectl prints one object, or a list, or several objects one after the other.
std::vector<Json> objects_in(const std::string& text) {
  std::vector<Json> objects;
  for (std::istringstream stream(text); (stream >> std::ws).peek() == '{';) {
    Json json;
    stream >> json;
    json.contains("items") ? append(objects, json["items"]) : objects.push_back(std::move(json));
  }
  return objects;
}

}  // namespace

Cluster::Cluster(const std::string& context, const std::string& space, Duration timeout)
    : context_(context), space_(space), timeout_(timeout) {
  if (!context.empty()) kubectl_.push_back("--context=" + context);
  if (!space.empty()) kubectl_.push_back("--namespace=" + space);
}

std::string Cluster::run(const Strings& arguments, std::string_view input) const {
  Strings command = kubectl_;
  append(command, arguments);
  const Fd file = make_memory_file(input);
  if (!input.empty()) command.push_back("--filename=" + path_of_descriptor(file.get()));
  const std::optional<Finished> finished = run_to_end(command, timeout_);
  pause_for(0ms);
  if (!finished)
    throw TpuError(
        Problem::api_unreachable,
        fmt::format("kubectl has not answered within {} (`timeouts.connect`)", format_duration(timeout_)),
        "check the network, and that `kubectl get pods` needs no new login");
  if (finished->exit_code != 0) throw error_of(*finished);
  return finished->out;
}

Cluster Cluster::pinned() const {
  if (!context_.empty() && !space_.empty()) return *this;
  const Strings names = strings_of(
      split(run({"config", "view", "--minify", "--output=jsonpath={.current-context}{\"\\n\"}{..namespace}"}),
            '\n'));
  return {context_.empty() ? names.at(0) : context_,
          !space_.empty()                         ? space_
          : names.size() > 1 && !names[1].empty() ? names[1]
                                                  : "default",
          timeout_};
}

Json Cluster::get(const Strings& arguments) const {
  Strings words{"get", "--output=json"};
  append(words, arguments);
  return Json::parse(run(words), nullptr, false);
}

std::vector<Pod> Cluster::list_pods(const std::string& selector) const {
  const Json list = get({"pods", "--selector=" + selector});
  return list.contains("items") ? mapped(list["items"], read_pod) : std::vector<Pod>{};
}

std::vector<Json> Cluster::create(const std::vector<Json>& objects, bool is_trial) const try {
  // The server checks the fields. kubectl's own check would first download the whole API's description.
  Strings words{"create", "--output=json", "--validate=strict"};
  if (is_trial) words.emplace_back("--dry-run=server");
  const Json list{{"apiVersion", "v1"}, {"kind", "List"}, {"items", objects}};
  return objects_in(run(words, (objects.size() == 1 ? objects[0] : list).dump()));
} catch (const Json::exception& error) {
  throw TpuError(Problem::kubernetes, std::string("kubectl's answer is no JSON: ") + error.what());
}

void Cluster::remove(const std::string& selector) const {
  run({"delete", "jobs", "--selector=" + selector, "--wait=false"});
}

Strings Cluster::find_missing_rights() const {
  std::vector<Right> rights(kRights.begin(), kRights.end());
  rights.push_back({"list", "", "events", ""});
  const auto review_of = [this](const Right& right) -> Json {
    const Json asked{{"namespace", space_},
                     {"verb", right.verb},
                     {"group", right.group},
                     {"resource", right.resource},
                     {"subresource", right.subresource}};
    return {{"apiVersion", "authorization.k8s.io/v1"},
            {"kind", "SelfSubjectAccessReview"},
            {"spec", {{"resourceAttributes", asked}}}};
  };
  const Json list{{"apiVersion", "v1"}, {"kind", "List"}, {"items", mapped(rights, review_of)}};
  const std::vector<Json> answers =
      objects_in(run({"create", "--output=json", "--validate=false"}, list.dump()));
  Strings missing;
  for (size_t i = 0; i < std::min(answers.size(), rights.size()); ++i) {
    const auto& [verb, group, resource, subresource] = rights[i];
    if (!answers[i].value("/status/allowed"_json_pointer, false))
      missing.push_back(fmt::format("{} {}{}{}", verb, resource, *subresource != 0 ? "/" : "", subresource));
  }
  return missing;
}

struct PodWatch::Shared {
  std::mutex mutex;
  View view;
  std::atomic<bool> is_wanted = true;
  std::thread thread;

  void take(std::string_view line) {
    const Json event = Json::parse(line, nullptr, false);
    if (!event.is_object() || !event.contains("object")) return;
    Pod pod = read_pod(event["object"]);
    if (event["type"] == "DELETED") std::tie(pod.has_ended, pod.is_usable) = std::pair(true, false);
    const std::scoped_lock lock(mutex);
    view.trouble.clear();
    Pod* known = find_by(view.pods, pod.name, &Pod::name);
    if (known != nullptr && pod.story.empty() && pod.has_ended)
      std::tie(pod.fate, pod.story) = std::tie(known->fate, known->story);
    if (!pod.name.empty())
      known != nullptr ? void(*known = std::move(pod)) : view.pods.push_back(std::move(pod));
  }

  /// The API server ends every watch after a while, and the next begins with all that there is.
  void follow(const Strings& command) {
    Child child(command, false);
    std::string lines;
    Finished finished;
    const auto hear = [&](std::string_view bytes, bool is_stderr) {
      (is_stderr ? finished.err : lines) += bytes;
      for (size_t end = 0; (end = lines.find('\n')) != std::string::npos; lines.erase(0, end + 1))
        take(std::string_view(lines).substr(0, end));
    };
    while (is_wanted && (child.read_output(20ms, hear) || !child.exit_code())) {
    }
    finished.exit_code = child.exit_code().value_or(0);
    const std::scoped_lock lock(mutex);
    if (finished.exit_code != 0) view.trouble = error_of(finished).what();
  }
};

PodWatch::PodWatch(const Cluster& cluster, const std::string& group) : shared_(std::make_shared<Shared>()) {
  Strings command = cluster.kubectl();
  append(command, {"get", "pods", fmt::format("--selector={}={}", kGroupLabel, group), "--watch",
                   "--output-watch-events", "--output=json"});
  shared_->thread = std::thread([shared = shared_.get(), command] {
    while (shared->is_wanted) {
      try {
        shared->follow(command);
      } catch (const std::system_error&) {
        errno = 0;  // This machine is short of something for now.
      }
      for (int i = 0; i < 100 && shared->is_wanted; ++i) usleep(10'000);
    }
  });
}

PodWatch::~PodWatch() {
  shared_->is_wanted = false;
  shared_->thread.join();
}

PodWatch::Look PodWatch::look() const {
  return [shared = shared_] {
    const std::scoped_lock lock(shared->mutex);
    return shared->view;
  };
}

}  // namespace tpurun::kubernetes
