#include "launcher/agent/checkpoints/checkpointing.h"

#include <system_error>

#include "launcher/agent/prepare/machine.h"

namespace tpurun::agent {
namespace {

using How = CheckpointDone::How;
using Tools = Checkpointing::Tools;

constexpr Duration kBetweenWords = 1s;
/// A job that is always writing gets so long to finish a file.
constexpr Duration kFreezeTimeout = 200ms;
/// Looking may take this small a part of the time, once it has used up its credit.
constexpr int kTimeOverLooking = 50;
constexpr Duration kCredit = 10s, kShortestPause = 5ms, kPauseForLogs = 25ms, kLongestPause = 500ms;

checkpoint::Progress progress_of(Tools& tools) {
  return [&tools] {
    ++tools.moves;
    if (tools.is_cancelled) throw std::system_error(ECANCELED, std::generic_category());
  };
}

CallStore store_caller(Tools& tools) {
  return [&tools, calls = std::map<std::string, checkpoint::Call>()](const StoreAddress& address) mutable {
    checkpoint::Call& call = calls[address.host];
    if (!call)
      call = checkpoint::call_store(address, tools.key, tools.network, tools.timeout, progress_of(tools));
    return call;
  };
}

std::optional<FrozenFolder> freeze(Tools& tools, JobNews news, const KeepSave& order) {
  for (const Time end = monotonic_now() + kFreezeTimeout; tools.saves;) {
    news.now = monotonic_now();
    std::optional<FrozenFolder> frozen = tools.copier.freeze(*tools.saves, news, order);
    if (frozen || monotonic_now() > end) return frozen;
    pollfd bell{tools.saves->bell(), POLLIN, 0};
    poll(&bell, 1, 2);
  }
  return std::nullopt;
}

}  // namespace

Checkpointing::Checkpointing(const Prepare& order, const CheckpointFolder& folder, const JobFiles& job,
                             Duration timeout, std::function<void(const Report&)> report)
    : tools_(new Tools{.folder = folder,
                       .key = order.peer_key,
                       .network = own_address(0).network,
                       .timeout = timeout,
                       .restores_own = order.checkpoints.restores_own}),
      job_(job),
      report_(std::move(report)) {}

void Checkpointing::run(WorkQueue& work_queue, int step, std::function<CheckpointDone(Tools&)> work) {
  work_queue.run(
      [tools = tools_, work = std::move(work)] {
        try {
          return work(*tools);
        } catch (const std::system_error& error) {
          return CheckpointDone{.how = How::failed, .trouble = error.what()};
        }
      },
      [this, step](CheckpointDone done) {
        done.step = step;
        report_(done);
      });
}

/// The job waits for a restore, so that does not share the thread that yields to the job.
void Checkpointing::take(const GatherFiles& order) {
  run(looking_, order.step, [order](Tools& tools) {
    tools.restoring = std::make_shared<Restoring>(tools.folder, order, tools.restores_own);
    return tools.restoring->gather(store_caller(tools), progress_of(tools));
  });
}

void Checkpointing::take(const PlaceFiles& order) {
  run(looking_, order.step, [order](Tools& tools) {
    return tools.restoring ? tools.restoring->place(order) : CheckpointDone{.how = How::failed};
  });
}

void Checkpointing::take(const WatchSaves& order) {
  if (order.is_last) return look_last();
  looking_.run(
      [tools = tools_, order, now = news()] {
        SaveWatch& saves = tools->saves.emplace(tools->folder, order, now.now);
        return std::tuple(saves.view(now), saves.bell(), std::exchange(tools->restoring, nullptr));
      },
      [this](const auto& begun) {
        const auto& [view, bell, restored] = begun;
        bell_ = bell;
        if (restored && !restored->absent_folder().empty()) restored_ = restored;
        report_(view);
      });
}

void Checkpointing::take(const KeepSave& order) {
  if (copying_.is_busy()) return report_(CheckpointDone{order.step, How::changed});
  looking_.run([tools = tools_, order, now = news()] { return freeze(*tools, now, order); },
               [this, order](std::optional<FrozenFolder> frozen) {
                 next_look_ = {};  // It has taken the events that would have rung the bell.
                 run(copying_, order.step, [order, frozen = std::move(frozen)](Tools& tools) {
                   checkpoint::work_in_background();
                   return frozen ? tools.copier.keep(*frozen, order, store_caller(tools), progress_of(tools))
                                 : CheckpointDone{.how = How::changed};
                 });
               });
}

/// A spare that gets nothing now fetches it when it is needed.
void Checkpointing::take(const SendFiles& order) {
  const auto send = [tools = tools_, order] {
    try {
      return !copy_lacking(tools->folder.store().call(), store_caller(*tools)(order.target), {order.files});
    } catch (const std::system_error&) {
      return false;
    }
  };
  sharing_.run(send, [](bool) {});
}

void Checkpointing::name_absent_files(Strings& environment) const {
  if (restored_) environment.push_back("TPURUN_ABSENT=" + restored_->absent_folder());
}

void Checkpointing::fetch_absent(const std::string& path, const std::function<void()>& then) {
  if (!restored_) return then();
  const auto fetch = [tools = tools_, restored = restored_, path] {
    restored->fetch_absent(path, store_caller(*tools), progress_of(*tools));
    return true;
  };
  sharing_.run(fetch, [then](bool) { then(); });
}

void Checkpointing::take(const NoteCheckpoint& order) {
  run(bell_ < 0 ? looking_ : copying_, order.step, [order](Tools& tools) {
    const checkpoint::AddCheckpoint request{order.checkpoint};
    const std::string error = tools.folder.store().answer(request).error;
    if (!error.empty()) return CheckpointDone{.how = How::failed, .trouble = error};
    for (const StoreAddress& spare : order.spares)
      checkpoint::call_store(spare, tools.key, tools.network, tools.timeout, [] {})(request)();
    return CheckpointDone{};
  });
}

void Checkpointing::look() {
  struct Look {
    std::optional<FolderView> view;
    Time next{};
    Duration pause{};
    std::chrono::nanoseconds cost{};
  };
  calls_told_ = job_.save_calls();
  looking_.run(
      [tools = tools_, heard = news()]() -> Look {
        if (!tools->saves) return {};
        const auto began = std::chrono::steady_clock::now();
        JobNews now = heard;
        now.now = monotonic_now();
        std::optional<FolderView> view = tools->saves->look(now);
        return {std::move(view), tools->saves->next_look(),
                tools->saves->was_idle() ? kPauseForLogs : kShortestPause,
                std::chrono::steady_clock::now() - began};
      },
      [this](const Look& look) {
        const Time now = monotonic_now();
        const auto price = std::chrono::ceil<Duration>(look.cost * kTimeOverLooking);
        paid_until_ = std::clamp(paid_until_ + price, now - kCredit, now + kLongestPause);
        soonest_look_ =
            std::max({now + look.pause, paid_until_, now + std::chrono::ceil<Duration>(4 * look.cost)});
        next_look_ = look.next;
        if (look.view && bell_ >= 0) report_(*look.view);
      });
}

void Checkpointing::look_last() {
  bell_ = -1;
  has_left_ = true;
  looking_.run(
      [tools = tools_, now = news()] {
        tools->folder.remove_probe();
        return tools->saves ? tools->saves->leave(now) : FolderView{.is_last = true};
      },
      [this](const FolderView& view) { report_(view); });
}

bool Checkpointing::leave() {
  // A copy to a host that is lost must not hold up the end.
  tools_->is_cancelled = true;
  if (!has_left_) look_last();
  return !looking_.is_busy();
}

void Checkpointing::watch(Poller& poller) {
  if (bell_ >= 0 && !looking_.is_busy() && poller.due(soonest_look_)) {
    if (poller.due(next_look_) || calls_told_ != job_.save_calls()) {
      look();
    } else {
      poller.on(bell_, POLLIN, [this] { next_look_ = {}; });
    }
  }
  if (const uint64_t moves = tools_->moves; moves != moves_told_ && poller.due(next_word_)) {
    moves_told_ = moves;
    next_word_ = poller.now() + kBetweenWords;
    report_(CheckpointMoves{});
  }
  for (WorkQueue* queue : {&copying_, &looking_, &sharing_}) queue->watch(poller);
}

}  // namespace tpurun::agent
