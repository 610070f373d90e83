#include "launcher/agent/prepare/container.h"

#include <poll.h>

#include <stdexcept>

#include "base/child.h"
#include "base/process.h"
#include "launcher/agent/link/uplink.h"
#include "launcher/agent/prepare/environment.h"
#include "launcher/protocol/markers.h"

namespace tpurun::agent {
namespace {

std::string last_line(std::string_view text) {
  // Docker ends a complaint with "See 'docker run --help'" or "Run 'docker run --help' ...".
  text = trim(text.substr(0, std::min(text.rfind("\nSee '"), text.rfind("\nRun '"))));
  return printable(std::string(text.substr(text.find_last_of("\r\n") + 1, 400)));
}

/// It also tells tpurun that from now on it waits for the engine, and no longer for a login.
void tell_progress(const std::string& line) {
  print_marker(STDOUT_FILENO, std::string(marker::kPulling) + " " + line);
}

}  // namespace

ContainerEngine::ContainerEngine(ContainerWish wish, const std::string& agent_name)
    : wish_(std::move(wish)), name_("tpurun-" + agent_name) {
  std::string& engine = wish_.container.engine;
  const Environment environment(current_environment());
  for (const std::string& candidate : engine.empty() ? Strings{"docker", "podman"} : Strings{engine}) {
    if (environment.find_program(candidate).empty()) continue;
    engine = candidate;
    return;
  }
  throw std::runtime_error(engine.empty() ? "neither docker nor podman is installed"
                                          : engine + " is not installed");
}

Strings ContainerEngine::command(const Strings& arguments) const {
  Strings words = wish_.container.sudo ? Strings{"sudo", "-n"} : Strings{};
  words.push_back(wish_.container.engine);
  append(words, arguments);
  return words;
}

std::optional<std::string> ContainerEngine::call(const Strings& arguments, bool shows_progress) const {
  Child child(command(arguments), false);
  child.in.reset();
  std::string said;
  const auto note = [&](std::string_view bytes, bool /*is_stderr*/) {
    said = std::string(last_bytes(said, 4096)).append(bytes);
    if (shows_progress) tell_progress(last_line(said));
  };
  for (pollfd link{STDIN_FILENO, POLLIN, 0}; poll(&link, 1, 0) <= 0;) {
    const std::optional<int> code = child.exit_code();
    if (!child.read_output(code ? 0ms : 5ms, note) && code)
      return *code == 0 ? std::nullopt : std::optional(last_line(said));
  }
  return "tpurun has hung up";
}

void ContainerEngine::start(const std::string& agent_path, const Strings& link) const {
  const Container& container = wish_.container;
  tell_progress("");
  if (call({"image", "inspect", container.image}, false)) {
    if (const auto error = call({"pull", container.image}, true))
      throw std::runtime_error(container.engine + " cannot pull " + container.image + ": " + *error);
    tell_progress("");
  }
  // On some systems `docker` is Podman under another name.
  const bool is_podman = container.engine == "podman" ||
                         contains(lower(output_of(command({"--version"}), 10s).value_or("")), "podman");
  Strings arguments{"run", "--detach", "--rm", "--name", name_};
  for (const Strings& more : {container_flags(wish_, agent_path, is_podman), container.arguments,
                              Strings{"--entrypoint", agent_path, container.image, "serve"}, link})
    append(arguments, more);
  if (const auto error = call(arguments, false)) {
    remove();
    throw std::runtime_error(container.engine + " cannot start " + container.image + ": " + *error);
  }
}

void ContainerEngine::remove() const {
  // The engine is usually removing it already, and then refuses to be asked.
  const Time give_up = monotonic_now() + kContainerRemoval;
  const auto succeeds = [&](const Strings& arguments) {
    return output_of(command(arguments), give_up - monotonic_now()).has_value();
  };
  if (succeeds({"rm", "--force", name_})) return;
  while (succeeds({"container", "inspect", name_})) poll(nullptr, 0, 50);
}

}  // namespace tpurun::agent
