#include "launcher/agent/standby/standbys.h"

#include <sys/socket.h>

#include "launcher/agent/prepare/environment.h"
#include "runtime/wire.h"

namespace tpurun::agent {
namespace {

/// The workers' own start comes first, and a job that ends at once needs no standby.
constexpr Duration kAfterStart = 2s;
constexpr Duration kBetweenMemoryLooks = 250ms;
/// Python with PyTorch's CUDA build and Transformers takes about so much.
constexpr int64_t kStandbyBytes = int64_t{1} << 30;
constexpr size_t kLongestWord = size_t{100} << 10;
constexpr const char* kRoleVariable = "TPURUN_STANDBY";
constexpr const char* kShortOfMemory = "the host had too little memory for a standby";

bool has_ended(const Keeper& keeper) {
  pollfd news{keeper.news.get(), 0, 0};
  return poll(&news, 1, 0) != 0;
}

Program with_variable(Program program, const char* name, const std::string& value) {
  Environment environment(program.environment);
  environment.set(name, value);
  program.environment = environment.entries();
  return program;
}

/// It gets the variables that have changed, and the descriptor that a cold worker would have.
bool release(int line, const Worker& expected, const Program& wanted) {
  Strings entries = changed_variables(expected.program, wanted);
  entries.insert(entries.begin(), wanted.extra_fd >= 0 ? "extra" : "");
  const Fd file = make_memory_file(join(entries, {"\0", 1}));
  return file && send_descriptors(line, file.get(), wanted.extra_fd >= 0 ? wanted.extra_fd : file.get());
}

}  // namespace

Launched start_cold(Program program) {
  ControlSocket control;
  Keeper keeper = start_keeper(with_variable(std::move(program), wire::kControlVariable, control.name()));
  return {std::move(keeper), std::move(control)};
}

void Standbys::expect(size_t slot, Worker worker) {
  const bool takes_input = std::exchange(worker.program.input_fd, -1) >= 0;
  const char* why_cold = takes_input ? "it reads tpurun's stdin"
                         : rehearsal_arguments(worker)
                             ? ""
                             : "its command is more than a plain `python SCRIPT` or `python -m MODULE`";
  slots_.insert_or_assign(slot,
                          Slot{std::move(worker), monotonic_now() + kAfterStart, std::nullopt, why_cold});
}

Launched Standbys::start(size_t slot, Worker worker) {
  auto own = slots_.extract(slot);
  expect(slot, worker);
  std::string why_cold = !own ? "this host had no standby" : own.mapped().why_cold;
  if (why_cold.empty()) {
    auto& [expected, due, python, unused] = own.mapped();
    why_cold = !python || !rehearsed_               ? "its standby had not begun yet"
               : has_ended(python->launched.keeper) ? "its standby has been killed"
                                                    : find_difference(expected, worker, rehearsed_->read);
    if (python && why_cold.empty() && release(python->line.get(), expected, worker.program))
      return std::move(python->launched);
  }
  Launched cold = start_cold(std::move(worker.program));
  cold.why_cold = why_cold;
  return cold;
}

Standbys::Python Standbys::start_python(Program program, const std::string& role) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    throw_errno("cannot make a socket");
  Fd line(ends[0]);
  const Fd others(program.extra_fd = ends[1]);
  set_nonblocking(line.get());
  return {start_cold(with_variable(std::move(program), kRoleVariable, role)), std::move(line)};
}

std::optional<std::string> Standbys::hear(Python& python, Poller& poller) {
  const bool is_over = has_ended(python.launched.keeper);
  std::array<char, 4096> piece{};
  for (ssize_t count = 0; python.said.size() < kLongestWord &&
                          (count = read(python.line.get(), piece.data(), piece.size())) > 0;)
    python.said.append(piece.data(), static_cast<size_t>(count));
  if (python.said.ends_with('\0')) return python.said.substr(0, python.said.size() - 1);
  if (is_over || python.said.size() >= kLongestWord) return "";
  poller.on(python.line.get(), POLLIN, [] {});
  poller.on(python.launched.keeper.news.get(), 0, [] {});
  return std::nullopt;
}

void Standbys::rehearse(Slot& slot, Poller& poller) {
  if (!rehearsal_) {
    Program program = with_variable(slot.worker.program, "TPURUN_CHECKPOINTS", slot.worker.checkpoints);
    program.arguments = rehearsal_arguments(slot.worker).value_or(Strings{"false"});
    rehearsal_ = start_python(program, slot.worker.is_on_spare ? "rehearse spare" : "rehearse");
    rehearsed_.reset();
  }
  const std::optional<std::string> said = hear(*rehearsal_, poller);
  if (!said) return;
  rehearsal_.reset();
  // A line with the imports and one with the variables, or else only the reason why there are none.
  const Strings lines = strings_of(split(*said, '\n'));
  if (lines.size() != 3)
    return give_up(said->empty() ? "its imports could not be rehearsed, as in a Python without tpurun's hook"
                                 : printable(lines[0]));
  rehearsed_ = {slot.worker, lines[0], strings_of(words(lines[1]))};
}

void Standbys::advance(Slot& slot, Poller& poller) {
  if (!slot.python) slot.python = start_python(slot.worker.program, rehearsed_.value_or(Rehearsed{}).imports);
  const std::optional<std::string> said = hear(*slot.python, poller);
  if (!said) return;
  slot.python.reset();
  slot.why_cold = said->empty() ? "its standby has been killed" : printable(*said);
  if (said->empty()) return;
  // The next attempt's rehearsal finds out what has changed.
  rehearsed_.reset();
  give_up(slot.why_cold);
}

void Standbys::watch(Poller& poller) try {
  const auto is_wanted = [](const auto& entry) { return entry.second.why_cold.empty(); };
  auto* const first = find_first(slots_, is_wanted);
  if (first == nullptr || !poller.due(first->second.due)) return;
  if (poller.due(next_look_)) {
    poller.due(next_look_ = poller.now() + kBetweenMemoryLooks);
    const auto is_unstarted = [&](const auto& entry) { return is_wanted(entry) && !entry.second.python; };
    if (spare_memory() < (rehearsal_ ? 0 : kStandbyBytes * std::ranges::count_if(slots_, is_unstarted)))
      return give_up(kShortOfMemory);
  }
  // The variables that only a fault decides differ in any case.
  const auto is_rehearsed = [&] {
    return rehearsed_ && find_difference(rehearsed_->worker, first->second.worker, {}).empty();
  };
  if (!first->second.python && !is_rehearsed()) rehearse(first->second, poller);
  for (auto& [index, slot] : slots_) {
    if (rehearsed_ && slot.why_cold.empty() && poller.due(slot.due)) advance(slot, poller);
  }
} catch (const std::system_error& error) {
  give_up(error.what());
}

void Standbys::give_up(const std::string& why) {
  rehearsal_.reset();
  for (auto& [index, slot] : slots_) {
    slot.python.reset();
    if (slot.why_cold.empty()) slot.why_cold = why;
  }
}

void Standbys::dismiss() {
  rehearsal_.reset();
  slots_.clear();
}

std::vector<pid_t> Standbys::keepers() const {
  std::vector<pid_t> pids;
  if (rehearsal_) pids.push_back(rehearsal_->launched.keeper.pid);
  for (const auto& [index, slot] : slots_) {
    if (slot.python) pids.push_back(slot.python->launched.keeper.pid);
  }
  return pids;
}

ProcessStats Standbys::without_own(ProcessStats all) const {
  return without(std::move(all),
                 [own = keepers()](const ProcessStat& process) { return has(own, process.pid); });
}

}  // namespace tpurun::agent
