#include "tests/savers/night.h"

#include <fmt/format.h>

#include <csignal>
#include <filesystem>

#include "base/overloaded.h"
#include "launcher/agent/checkpoints/folder.h"
#include "launcher/supervisor/supervisor.h"
#include "tests/savers/host.h"

namespace tpurun::savers {
namespace {

using How = CheckpointDone::How;

class Night {
 public:
  Night(uint64_t seed, std::string root, Tally& tally, bool is_verbose)
      : dice_(seed), root_(std::move(root)), tally_(tally), is_verbose_(is_verbose) {
    plan_.checkpoints = {.path = "ckpt", .marker = saver_.marker};
    plan_.timeouts.host = 8s;
    capacity_ = dice_.one_in(2) ? saver_.room_needed() * dice_.between(10, 25) / 10 : 0;
    for (int i = 0; i < saver_.hosts; ++i) {
      plan_.hosts.push_back({.name = fmt::format("h{}", i), .seat = i});
      hosts_.emplace_back(fmt::format("{}/{}", root_, saver_.shares_disk ? 0 : i), plan_.hosts.back().name,
                          capacity_);
    }
    trace(saver_.describe() + fmt::format(", capacity {}", capacity_));
  }

  Strings play() {
    for (; plan_.attempt < 4 && broken_.empty() && !is_stuck_; ++plan_.attempt) run_attempt();
    return broken_;
  }

 private:
  enum class Damage : uint8_t { none, power_cut, disk_lost };

  Host& host(int index) { return hosts_[static_cast<size_t>(index)]; }
  Time clock() const { return epoch_ + now_; }
  void trace(const std::string& text) const {
    if (is_verbose_) fmt::print("{:9} {}\n", now_.count(), text);
  }
  void check(bool holds, const std::string& rule) {
    if (holds) return;
    trace("BROKEN: " + rule);
    broken_.push_back(fmt::format("{} (attempt {}: {})", rule, plan_.attempt, saver_.describe()));
  }
  void after(Duration wait, std::function<void()> step) { agenda_.emplace(now_ + wait, std::move(step)); }
  void on_host(int index, Duration wait, const std::function<void()>& step) {
    after(wait, [this, index, step] { host(index).is_down ? void() : step(); });
  }
  void report(int index, const Report& message) {
    on_host(index, host(index).latency,
            [this, index, message] { inbox_.emplace_back(FromAgent{index, message}); });
  }

  void run_attempt() {
    Supervisor supervisor(plan_, "night");
    epoch_ += std::exchange(now_, 0ms) + 1s;
    agenda_.clear();
    launched_ = 0;
    has_struck_ = false;
    for (int i = 0; i < saver_.hosts; ++i) {
      host(i).is_down = host(i).has_worker = false;
      host(i).next_look = kNever;
      host(i).interruptions = {};
      host(i).latency = Duration(dice_.between(0, dice_.one_in(4) ? 40 : 2));
      inbox_.emplace_back(LinkChanged{i});
    }
    while (!supervisor.ending() && now_ < 24h && !is_stuck_) {
      for (const Event& event : std::exchange(inbox_, {})) supervisor.observe(event, now_);
      for (const Action& action : supervisor.decide(now_)) carry_out(action);
      const Time wake = supervisor.deadline().value_or(kNever);
      while (inbox_.empty() && !agenda_.empty() && agenda_.begin()->first <= wake) {
        auto next = agenda_.extract(agenda_.begin());
        now_ = next.key();
        next.mapped()();
      }
      if (inbox_.empty() && !supervisor.ending()) now_ = wake;
    }
    inbox_.clear();
    check(is_stuck_ || supervisor.ending().has_value(), "it returns");
    check(launched_ == saver_.hosts || !has_copy(), "a checkpoint outlives the loss of one host");
    is_stuck_ = is_stuck_ || launched_ < saver_.hosts;
    for (Host& each : hosts_) each.close_files();
    left_.clear();
    for (const Host& each : hosts_) left_.push_back(read_contents(each.folder.path()));
  }

  // The job.

  void perform(const std::vector<Deed>& deeds, int64_t next_step) {
    Duration end{};
    for (const Deed& deed : deeds) {
      end = std::max(end, deed.at);
      after(deed.at, [this, deed] { act(deed); });
    }
    after(end, [this, next_step] {
      has_struck_ ? void() : perform(saver_.take_step(next_step, dice_), next_step + 1);
    });
  }

  void act(const Deed& deed) {
    using Kind = Deed::Kind;
    if (!has_struck_ && deeds_left_-- == 0)
      after(Duration(dice_.between(0, dice_.one_in(2) ? 2 : 400)), [this] { strike(); });
    if (has_struck_) return;
    if (deed.name != "nothing")
      trace(fmt::format("h{} {} {}", deed.host,
                        std::array{"opens", "appends to", "writes", "closes", "renames", "removes"}.at(
                            static_cast<size_t>(deed.kind)),
                        deed.name));
    host(deed.host).act(deed, clock());
    check(capacity_ == 0 || deed.kind != Kind::write || host(deed.host).free_bytes() >= 0,
          "the store leaves the job its room");
    if (deed.kind == Kind::open) yardstick_[deed.name].clear();
    if (deed.kind == Kind::write) yardstick_[deed.name] += deed.text;
    if (deed.kind == Kind::rename) yardstick_[deed.text] = yardstick_.extract(deed.name).mapped();
    if (deed.kind == Kind::remove)
      std::erase_if(yardstick_, [&](const auto& file) { return file.first.starts_with(deed.name); });
    if (deed.kind == Kind::close) texts_[sync::hash_of(yardstick_[deed.name])] = yardstick_[deed.name];
    for (int i = 0; i < saver_.hosts; ++i) {
      if (i == deed.host || saver_.shares_disk) look_at(i, now_ + Duration(dice_.between(0, 6)));
    }
  }

  void strike() {
    const int index = dice_.between(0, saver_.hosts - 1);
    Host& victim = host(index);
    has_struck_ = true;
    damage_ = Damage::none;
    if (dice_.one_in(2)) {
      trace(fmt::format("rank {} is killed", index));
      victim.interruptions.kills.push_back({clock() - 100ms, clock() + 10ms});
      return end_worker(index, {TaskId{index}, {.signal = SIGKILL}});
    }
    victim.is_down = true;
    victim.close_files();
    damage_ = saver_.shares_disk ? Damage::none : static_cast<Damage>(dice_.below(saver_.hosts > 1 ? 3 : 2));
    trace(fmt::format("h{} goes down with damage {}", index, static_cast<int>(damage_)));
    if (damage_ == Damage::power_cut) victim.cut_power(clock(), dice_);
    if (damage_ == Damage::disk_lost) std::filesystem::remove_all(victim.disk);
    std::filesystem::create_directories(victim.disk);
    for (int i = 0; i < saver_.hosts; ++i) look_at(i, now_);
    after(2s, [this, index] { inbox_.emplace_back(LinkChanged{index, LinkState::quiet}); });
    after(11s,
          [this, index] { inbox_.emplace_back(LinkChanged{index, LinkState::lost, Problem::host_lost}); });
  }

  void end_worker(int index, const Exited& exit) {
    if (!std::exchange(host(index).has_worker, false)) return;
    for (const auto& entry : exit.stopped ? host(index).openings() : std::map<std::string, agent::Opening>{})
      host(index).interruptions.stopped.insert(entry.first);
    host(index).close_files();
    look_at(index, now_);
    on_host(index, Duration(dice_.between(0, 100)), [this, index, exit] {
      report(index, exit);
      report(index, Emptied{exit.task});
    });
  }

  // The oracle.

  bool has_copy() const { return copied_step_ > 0 && capacity_ == 0; }

  void check_nothing_is_gone(int index) {
    const Contents now = read_contents(host(index).disk);
    std::set<std::string_view> texts;
    for (const auto& [name, text] : now) {
      if (!contains(name, "/contents/")) texts.insert(text);
    }
    for (const auto& [name, text] : left_[static_cast<size_t>(index)]) {
      const bool is_copy = placed_[static_cast<size_t>(index)][name] == text || damage_ == Damage::power_cut;
      check(texts.contains(text) || is_copy, "no file of the job's is gone: " + name);
    }
  }

  void judge_restart(std::optional<int64_t> step) {
    const std::optional<int64_t> yardstick = saver_.resume(yardstick_);
    trace(fmt::format("resumes at {}; the yardstick at {}, and {} was copied", step.value_or(-1),
                      yardstick.value_or(-1), copied_step_));
    ++tally_.restarts;
    if (damage_ != Damage::none) {
      ++(has_copy() ? tally_.from_copy : tally_.before_copy);
      check(!has_copy() || step.has_value() || !yardstick, "no mixed state that the yardstick is spared");
      check(!has_copy() || !step || step >= copied_step_, "no further back than the last copied save");
    } else if (yardstick) {
      ++(step >= yardstick ? tally_.as_good : tally_.one_behind);
      check(step.has_value(), "no mixed state that the yardstick is spared");
      check(!step || step >= std::min(copied_step_, *yardstick), "no further back than the last copied save");
      // A job may save faster than it can be copied.
      check(!step || saver_.is_quick() || *step >= saver_.save_before(*yardstick),
            "at most one save behind the yardstick");
      check(step != 0 || yardstick == 0, "no attempt gets nothing where a save exists");
    } else {
      ++(step ? tally_.rescued : tally_.as_torn);
      check(!step || step >= copied_step_ || capacity_ > 0, "no further back than the last copied save");
    }
  }

  void launch(int index) {
    host(index).has_worker = true;
    report(index, Activity{TaskId{index}, {{.pid = 1, .busy = true}}});
    if (++launched_ < saver_.hosts) return;
    std::vector<Contents> found;
    found.reserve(hosts_.size());
    for (const Host& each : hosts_) found.push_back(read_contents(each.folder.path()));
    const std::optional<int64_t> step = saver_.resume(found[0]);
    for (int i = 0; i < saver_.hosts && plan_.attempt > 0; ++i) {
      check(lacks_room_ || saver_.resume(found[static_cast<size_t>(i)]) == step || damage_ != Damage::none,
            "every host resumes alike");
      check_nothing_is_gone(i);
    }
    if (plan_.attempt > 0 && !lacks_room_) judge_restart(step);
    is_stuck_ = !step || lacks_room_;
    yardstick_ = found[0];
    placed_ = std::move(found);
    // Until it has been copied again, the checkpoint may have only one copy.
    copied_step_ = 0;
    deeds_left_ = dice_.between(0, dice_.one_in(3) ? 30 : 200);
    if (step) perform(saver_.begin_attempt(plan_.attempt), *step + 1);
  }

  void note_stored(const Checkpoint& checkpoint) {
    Contents contents;
    for (const SavedFile& file : checkpoint.files) contents[file.name] = texts_[file.hash.value_or(0)];
    const std::optional<int64_t> step = saver_.resume(contents);
    trace(fmt::format("checkpoint {} of save {} is of step {}, rests on {}{}", checkpoint.id.number,
                      checkpoint.save, step.value_or(-1), basis_name(checkpoint.basis),
                      checkpoint.is_copied ? "" : ", uncopied"));
    check(step || !checkpoint.is_safe(), "what is called safe is whole");
    if (checkpoint.is_copied && checkpoint.is_trusted())
      copied_step_ = std::max(copied_step_, step.value_or(0));
  }

  // The agents.

  agent::JobNews news(int index) { return {clock(), host(index).interruptions}; }

  void look_at(int index, Time time) {
    if (time >= host(index).next_look) return;
    host(index).next_look = time;
    on_host(index, time - now_, [this, index, time] {
      Host& own = host(index);
      if (own.next_look != time || !own.watch || is_leaving_) return;
      own.next_look = kNever;
      if (const std::optional<FolderView> view = own.watch->look(news(index))) report(index, *view);
      look_at(index, std::max(own.watch->next_look() - epoch_, now_ + 5ms));
    });
  }

  checkpoint::Call call(const StoreAddress& server) {
    const int index = std::stoi(server.host.substr(1));
    return [this, index, store = std::make_shared<checkpoint::Store>(host(index).folder.store())](
               const checkpoint::Request& request) {
      return [response = host(index).is_down ? checkpoint::Response{"it is down"} : store->answer(request)] {
        return response;
      };
    };
  }

  void answer(int index, int step, CheckpointDone done) {
    done.step = step;
    report(index, done);
  }

  void obey(int index, const Prepare& /*order*/) {
    Inventory inventory = agent::take_inventory(host(index).folder, INT64_MAX);
    inventory.clock = clock();
    inventory.server = {host(index).folder.host(), inventory.server.store, inventory.server.store};
    report(index, Prepared{.workers = 1, .inventory = inventory});
  }

  void obey(int index, const GatherFiles& order) {
    host(index).restoring = std::make_unique<agent::Restoring>(host(index).folder, order);
    const CheckpointDone done =
        host(index).restoring->gather([this](const StoreAddress& server) { return call(server); }, [] {});
    lacks_room_ = lacks_room_ || done.lacks_room;
    answer(index, order.step, done);
  }

  void obey(int index, const WatchSaves& order) {
    Host& own = host(index);
    is_leaving_ = order.is_last;
    if (order.is_last) return report(index, own.watch->leave(news(index)));
    own.watch = std::make_unique<agent::SaveWatch>(own.folder, order, clock(),
                                                   [&own](const std::string&) { return own.openings(); });
    own.copier = std::make_unique<agent::Copier>(own.folder);
    report(index, own.watch->view(news(index)));
    look_at(index, now_ + 500ms);
  }

  void obey(int index, const KeepSave& order, int tries = 40) {
    const std::optional<agent::FrozenFolder> frozen =
        host(index).copier->freeze(*host(index).watch, news(index), order);
    look_at(index, now_);
    if (!frozen && tries > 0) return on_host(index, 5ms, [=, this] { obey(index, order, tries - 1); });
    if (!frozen) return answer(index, order.step, {.how = How::changed});
    on_host(index, Duration(dice_.between(0, dice_.one_in(4) ? 1500 : 20)), [=, this] {
      answer(index, order.step,
             host(index).copier->keep(
                 *frozen, order, [this](const StoreAddress& server) { return call(server); }, [] {}));
    });
  }

  void obey(int index, const NoteCheckpoint& order) {
    check(host(index).folder.store().answer(checkpoint::AddCheckpoint{order.checkpoint}).error.empty(),
          "a list is stored");
    stored_by_[order.step].insert(index);
    if (std::cmp_equal(stored_by_[order.step].size(), saver_.shares_disk ? 1 : saver_.hosts)) {
      stored_by_.clear();
      note_stored(order.checkpoint);
    }
    answer(index, order.step, {});
  }

  void obey(int index, const PlaceFiles& order) {
    answer(index, order.step, host(index).restoring->place(order));
  }
  void obey(int index, const Stop& /*order*/) {
    end_worker(index, {TaskId{index}, {.signal = SIGTERM}, true});
  }
  void obey(int index, const Ask& order) { report(index, Answer{order.what}); }
  void obey(int index, const Quit& /*order*/) { inbox_.emplace_back(LinkChanged{index, LinkState::closed}); }
  static void obey(int /*index*/, const auto& /*order*/) {}

  void carry_out(const Action& action) {
    if (const auto* send = std::get_if<Send>(&action))
      on_host(send->host, host(send->host).latency, [this, sent = *send] {
        std::visit([&](const auto& order) { obey(sent.host, order); }, sent.order);
      });
    if (const auto* launched = std::get_if<Launch>(&action)) launch(launched->host);
    if (const auto* notice = std::get_if<Notice>(&action);
        notice != nullptr && notice->level == Notice::Level::warning)
      trace("warning: " + notice->finding.message);
  }

  Dice dice_;
  std::string root_;
  Tally& tally_;
  bool is_verbose_;
  Saver saver_{dice_};
  Plan plan_;
  int64_t capacity_ = 0;
  std::deque<Host> hosts_;
  std::multimap<Time, std::function<void()>> agenda_;
  std::vector<Event> inbox_;
  Time now_{}, epoch_ = 24h * 365;
  int launched_ = 0, deeds_left_ = 0;
  bool has_struck_ = false, is_leaving_ = false, is_stuck_ = false, lacks_room_ = false;

  Contents yardstick_;                   ///< The shared disk.
  std::vector<Contents> placed_, left_;  ///< Each host's folder at the last attempt's beginning and end.
  std::map<uint64_t, std::string> texts_;
  std::map<int, std::set<int>> stored_by_;
  int64_t copied_step_ = 0;
  Damage damage_ = Damage::none;
  Strings broken_;
};

}  // namespace

Strings play_night(uint64_t seed, const std::string& root, Tally& tally, bool is_verbose) {
  return Night(seed, root, tally, is_verbose).play();
}

}  // namespace tpurun::savers
