// The real supervisor keeps the checkpoints of a modelled job. A file's hash says which step and rank wrote
// it.
#include <fmt/format.h>

#include <csignal>
#include <map>

#include "base/overloaded.h"
#include "launcher/supervisor/supervisor.h"
#include "tests/simulation/stories.h"
#include "tests/support/dice.h"

namespace tpurun::simulation {
namespace {

constexpr int64_t kWholeSize = 1000;
constexpr uint64_t kRanksAStep = 100;

/// What outlives an attempt.
struct Disk {
  std::map<std::string, SavedFile> folder;
  std::set<uint64_t> contents;
  std::vector<Checkpoint> lists;
};

struct Agent {
  Duration latency{};
  bool is_down = false, has_worker = false, is_changing = false;
  std::map<std::string, SavedFile> placed;
  std::map<std::string, int64_t> writes;
  Strings removed_folders;
  uint64_t version = 0, changes = 0;
  int open_files = 0;
};

class Saves {
 public:
  Saves(Teller& teller, uint64_t seed) : teller_(teller), dice_(seed), disks_(dice_.below(4) + 2) {
    plan_.checkpoints.path = "ckpt";
    plan_.timeouts.host = 8s;
    for (int i = 0; i < hosts(); ++i) plan_.hosts.push_back({.name = "h" + std::to_string(i), .seat = i});
  }

  void tell() {
    for (int attempt = 0; attempt < 3 && teller_.told.broken.empty(); ++attempt) run_attempt();
  }

 private:
  int hosts() const { return static_cast<int>(disks_.size()); }
  Disk& disk(int host) { return disks_[static_cast<size_t>(host)]; }
  Agent& agent(int host) { return agents_[static_cast<size_t>(host)]; }
  void after(Duration wait, std::function<void()> step) { agenda_.emplace(now_ + wait, std::move(step)); }
  void on_host(int host, Duration wait, const std::function<void()>& step) {
    after(wait, [this, host, step] { agent(host).is_down ? void() : step(); });
  }
  void report(int host, const Report& message) {
    on_host(host, agent(host).latency,
            [this, host, message] { inbox_.emplace_back(FromAgent{host, message}); });
  }

  void run_attempt() {
    Supervisor supervisor(plan_, "sim");
    epoch_ += std::exchange(now_, 0ms);
    agenda_.clear();
    agents_.assign(disks_.size(), {});
    has_struck_ = false;
    launched_ = 0;
    for (int host = 0; host < hosts(); ++host) {
      agent(host).latency = Duration(dice_.between(0, dice_.one_in(4) ? 300 : 3));
      inbox_.emplace_back(LinkChanged{host});
    }
    // The count starts with the workers, and so hits every step of a save and of its copying.
    for (int steps_left = dice_.between(0, 40 * hosts()); !supervisor.ending() && now_ < 24h;) {
      for (const Event& event : std::exchange(inbox_, {})) supervisor.observe(event, now_);
      for (const Action& action : supervisor.decide(now_)) carry_out(action);
      if (launched_ == hosts() && steps_left-- == 0) strike();
      const Time wake = supervisor.deadline().value_or(kNever);
      while (inbox_.empty() && !agenda_.empty() && agenda_.begin()->first <= wake) {
        auto next = agenda_.extract(agenda_.begin());
        now_ = next.key();
        next.mapped()();
      }
      if (inbox_.empty() && !supervisor.ending()) now_ = wake;
    }
    inbox_.clear();
    ++teller_.told.runs;
    teller_.check(supervisor.ending().has_value(), "it returns");
    teller_.check(launched_ == hosts(), "a checkpoint outlives the loss of one host");
  }

  void strike() {
    const int host = dice_.between(0, hosts() - 1);
    has_struck_ = true;
    if (dice_.one_in(2)) return end_worker(host, {TaskId{host}, {.signal = SIGKILL}});
    agent(host).is_down = true;
    if (dice_.one_in(2)) disk(host) = {};  // A spare takes its place.
    after(2s, [this, host] { inbox_.emplace_back(LinkChanged{host, LinkState::quiet}); });
    after(11s, [this, host] { inbox_.emplace_back(LinkChanged{host, LinkState::lost, Problem::host_lost}); });
  }

  void end_worker(int host, const Exited& exit) {
    if (!std::exchange(agent(host).has_worker, false)) return;
    report(host, exit);
    report(host, Emptied{exit.task});
    agent(host).open_files = 0;
    if (agent(host).is_changing) touch(host);
  }

  // The job.

  std::string name_of(int64_t step, int rank) const {
    const std::string folder = is_in_place_ ? "" : fmt::format("step-{}/", step);
    if (rank == hosts()) return folder + ".metadata";
    return folder + (has_marker_ ? fmt::format("__{}_0.distcp", rank) : fmt::format("rank{}.pt", rank));
  }

  /// The marker is the chief's, and counts as the file of one more rank.
  void write(int64_t step, int rank, Duration length, const std::function<void()>& then) {
    const int host = rank % hosts();
    if (!agent(host).has_worker) return;
    const std::string name = name_of(step, rank);
    disk(host).folder[name] = {
        .name = name, .size = 1, .modified = ++clock_, .condition = Condition::unfinished};
    ++agent(host).open_files;
    touch(host);
    on_host(host, length, [=, this] {
      if (!agent(host).has_worker) return;
      disk(host).folder[name] = {.name = name, .size = kWholeSize, .modified = ++clock_};
      contents_[clock_] = (static_cast<uint64_t>(step) * kRanksAStep) + static_cast<uint64_t>(rank);
      ++agent(host).writes[slot_of(name)];
      --agent(host).open_files;
      touch(host);
      then();
    });
  }

  void delete_save(int64_t step) {
    const std::string folder = fmt::format("step-{}/", step);
    if (is_in_place_ || !agent(0).has_worker ||
        std::erase_if(disk(0).folder, [&](const auto& file) { return file.first.starts_with(folder); }) == 0)
      return;
    agent(0).removed_folders.push_back(folder);
    touch(0);
  }

  void train(int64_t step) {
    after(Duration(dice_.between(100, 8000)), [this, step] {
      if (has_struck_) return;
      if (deletes_first_) delete_save(step - 1);
      const auto unwritten = std::make_shared<int>(hosts());
      const auto go_on = [this, step] {
        delete_save(step - 2);
        train(step + 1);
      };
      for (int rank = 0; rank < hosts(); ++rank)
        on_host(rank, Duration(dice_.between(0, dice_.one_in(4) ? 10'000 : 50)), [=, this] {
          write(step, rank, Duration(dice_.between(1, 2000)), [=, this] {
            if (--*unwritten > 0) return;
            has_marker_ ? on_host(0, Duration(dice_.between(0, 3000)),
                                  [=, this] { write(step, hosts(), 1ms, go_on); })
                        : go_on();
          });
        });
    });
  }

  /// The step that a program would resume from, or nothing if it would find a torn save.
  std::optional<int64_t> step_in(const SavedFiles& files) const {
    uint64_t step = 0;
    std::set<uint64_t> hashes;
    for (const SavedFile& file : files) {
      if (file.size != kWholeSize || !file.hash) return std::nullopt;
      hashes.insert(*file.hash);
      step = std::max(step, *file.hash / kRanksAStep);
    }
    const auto written = std::distance(hashes.lower_bound(step * kRanksAStep), hashes.end());
    if (step > 0 && written != hosts() + (has_marker_ ? 1 : 0)) return std::nullopt;
    return step;
  }

  // The agents.

  void touch(int host) {
    if (!std::exchange(agent(host).is_changing, true)) report(host, FolderChanging{});
    on_host(host, 20ms, [this, host, changes = ++agent(host).changes] {
      if (changes == agent(host).changes && agent(host).open_files == 0) describe(host, false);
    });
  }

  void describe(int host, bool is_last) {
    Agent& own = agent(host);
    own.is_changing = false;
    FolderStill still{
        ++own.version, {.removed_folders = std::exchange(own.removed_folders, {})}, {}, is_last};
    std::set<std::string> slots;
    for (const auto& [name, file] : disk(host).folder) {
      if (own.placed.contains(name) && own.placed[name].is_same_version(file)) continue;
      still.changes.written.push_back(file);
      if (slots.insert(slot_of(name)).second)
        still.writes.push_back({slot_of(name), own.writes[slot_of(name)]});
    }
    for (const auto& [name, file] : own.placed) {
      if (!disk(host).folder.contains(name)) still.changes.removed.push_back(name);
    }
    report(host, still);
  }

  static int index_of(const Depot& depot) { return std::stoi(depot.disk); }
  void answer(int host, int step, CheckpointDone done = {}) {
    done.step = step;
    done.clock = epoch_ + now_;
    report(host, done);
  }

  void obey(int host, const KeepSave& order) {
    if (order.version != agent(host).version || agent(host).is_changing)
      return answer(host, order.step, {.how = CheckpointDone::How::changed});
    on_host(host, Duration(dice_.between(0, 1500)), [this, host, order] {
      CheckpointDone done{.files = order.files};
      for (SavedFile& file : done.files) {
        if (!file.hash && !disk(host).folder[file.name].is_same_version(file))
          done.how = CheckpointDone::How::changed;
        if (disk(host).folder[file.name].name.empty()) disk(host).folder.erase(file.name);
        disk(host).contents.insert(*(file.hash = contents_[file.modified]));
      }
      for (const Depot& target : order.targets) {
        if (std::ssize(done.holders) == order.copies || agent(index_of(target)).is_down) continue;
        for (const SavedFile& file : done.files)
          disk(index_of(target)).contents.insert(file.hash.value_or(0));
        done.holders.push_back(target.host);
      }
      answer(host, order.step, done);
    });
  }

  void obey(int host, const NoteCheckpoint& order) {
    teller_.check(step_in(order.checkpoint.files).has_value(), "no torn checkpoint is kept");
    std::vector<Checkpoint>& lists = disk(host).lists;
    std::erase_if(lists, [&](const Checkpoint& each) { return each.saved_at == order.checkpoint.saved_at; });
    lists.insert(lists.begin(), order.checkpoint);
    lists.resize(std::min<size_t>(lists.size(), 2));
    std::erase_if(disk(host).contents, [&](uint64_t hash) {
      return std::ranges::none_of(lists, [&](const Checkpoint& each) {
        return std::ranges::count(each.files, hash, &SavedFile::hash) > 0;
      });
    });
    noted_step_ = step_in(order.checkpoint.files).value_or(0);
    answer(host, order.step);
  }

  void obey(int host, const Restore& order) {
    std::map<std::string, SavedFile> folder;
    for (const SavedFile& file : files_for(order.checkpoint, order.seat)) {
      const auto has_it = [&](const Disk& each) { return each.contents.contains(file.hash.value_or(0)); };
      if (std::ranges::none_of(disks_, has_it))
        return answer(host, order.step, {.how = CheckpointDone::How::lacking});
      if (std::ranges::count(order.kept_seats, file.seat) > 0)
        disk(host).contents.insert(file.hash.value_or(0));
      folder[file.name] = file;
    }
    disk(host).folder = agent(host).placed = folder;
    answer(host, order.step);
  }

  void launch(int host) {
    SavedFiles files;
    for (const auto& entry : disk(host).folder) files.push_back(entry.second);
    const std::optional<int64_t> step = step_in(files);
    teller_.check(step.has_value(), "no attempt sees a torn checkpoint");
    teller_.check(step >= safe_step_, "no safe checkpoint is lost");
    teller_.check(host == 0 || step == resumed_step_, "every host has the same checkpoint");
    resumed_step_ = step.value_or(0);
    agent(host).has_worker = true;
    report(host, Activity{TaskId{host}, {{.pid = 1, .busy = true}}});
    if (++launched_ == hosts()) train(resumed_step_ + 1);
  }

  void obey(int host, const Order& order) {
    const Depot depot{plan_.hosts[static_cast<size_t>(host)].name, std::to_string(host)};
    std::visit(Overloaded{[&](const Prepare&) {
                            report(host, Prepared{.workers = 1,
                                                  .holdings = {depot, epoch_ + now_, disk(host).lists}});
                          },
                          [&](const Restore& restore) { obey(host, restore); },
                          [&](const KeepSave& keep) { obey(host, keep); },
                          [&](const NoteCheckpoint& note) { obey(host, note); },
                          [&](const WatchSaves& watch) { describe(host, watch.is_last); },
                          [&](const Stop&) { end_worker(host, {TaskId{host}, {.signal = SIGTERM}, true}); },
                          [&](const Ask& ask) { report(host, Answer{ask.what}); },
                          [&](const Quit&) { inbox_.emplace_back(LinkChanged{host, LinkState::closed}); },
                          [](const auto&) {}},
               order);
  }

  void carry_out(const Action& action) {
    if (const auto* send = std::get_if<Send>(&action))
      on_host(send->host, agent(send->host).latency, [this, sent = *send] { obey(sent.host, sent.order); });
    if (const auto* launched = std::get_if<Launch>(&action)) launch(launched->host);
    if (std::holds_alternative<CheckpointSafe>(action)) safe_step_ = noted_step_;
  }

  Teller& teller_;
  Dice dice_;
  std::vector<Disk> disks_;
  bool is_in_place_ = dice_.one_in(2), has_marker_ = dice_.one_in(2), deletes_first_ = dice_.one_in(4);
  Plan plan_;
  std::vector<Agent> agents_;
  std::multimap<Time, std::function<void()>> agenda_;
  std::vector<Event> inbox_;
  std::map<int64_t, uint64_t> contents_;  ///< By the time of the write.
  Time now_{}, epoch_ = 1h;
  int64_t clock_ = 0, resumed_step_ = 0, noted_step_ = 0, safe_step_ = 0;
  int launched_ = 0;
  bool has_struck_ = false;
};

}  // namespace

void tell_saves(Teller& teller, uint64_t seed) { Saves(teller, seed).tell(); }

}  // namespace tpurun::simulation
