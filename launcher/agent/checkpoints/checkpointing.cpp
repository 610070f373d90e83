#include "launcher/agent/checkpoints/checkpointing.h"

#include <unistd.h>

#include <system_error>

#include "launcher/agent/checkpoints/restoring.h"
#include "launcher/agent/machine.h"
#include "launcher/agent/work_folder.h"
#include "launcher/protocol/fields.h"

namespace tpurun::agent {
namespace {

using checkpoint::DepotLine;
using checkpoint::Store;
using How = CheckpointDone::How;
using Tools = Checkpointing::Tools;

constexpr Duration kBetweenWords = 1s;

checkpoint::Progress progress_of(Tools& tools) {
  return [&tools] {
    ++tools.moves;
    if (tools.is_cancelled) throw std::system_error(ECANCELED, std::generic_category());
  };
}

DepotLine line_to(const Depot& depot, Tools& tools) {
  return {depot, tools.key, tools.network, tools.patience, progress_of(tools)};
}

/// Whether each of the files was the same before and after it was copied.
bool store_files(SavedFiles& files, const SavedFiles& listing, Tools& tools) {
  const Store store = tools.folder.store();
  const auto is_unchanged = [&](const SavedFile& file) {
    struct stat status{};
    const SavedFile* listed = find_file(listing, file.name);
    return listed != nullptr && lstat(tools.folder.path_of(file.name).c_str(), &status) == 0 &&
           status.st_size == listed->size && sync::modified_at(status) == listed->modified;
  };
  for (SavedFile& file : files) {
    if (!file.target.empty() || (file.hash && store.has({*file.hash, file.size}))) continue;
    if (!is_unchanged(file)) return false;
    file.hash = store.add_file(tools.folder.path_of(file.name), progress_of(tools)).hash;
    if (!is_unchanged(file)) return false;
  }
  return true;
}

CheckpointDone keep_save(const KeepSave& order, const SavedFiles& listing, Tools& tools) {
  checkpoint::work_in_background();
  CheckpointDone done{.files = order.files};
  if (!is_same_listing(tools.folder.list().files, listing) || !store_files(done.files, listing, tools))
    return {.how = How::changed};
  Store store = tools.folder.store();
  for (const Depot& target : order.targets) {
    if (std::ssize(done.holders) == order.copies) break;
    DepotLine line = line_to(target, tools);
    const std::optional<std::string> trouble =
        copy_lacking(store.call(), line.call(), checkpoint::contents_of(done.files));
    if (!trouble) done.holders.push_back(target.host);
    if (trouble) done.trouble = *trouble;
  }
  return done;
}

CheckpointDone note_checkpoint(const NoteCheckpoint& order, const Tools& tools) {
  const checkpoint::AddCheckpoint request{order.checkpoint, order.is_only};
  const std::string error = tools.folder.store().answer(request).error;
  if (!error.empty()) return {.how = How::failed, .trouble = error};
  if (order.is_last) note_departure(tools.folder, order.checkpoint.id);
  for (const Depot& spare : order.spares)
    DepotLine(spare, tools.key, tools.network, tools.patience, [] {}).ask(request);
  return {};
}

}  // namespace

Checkpointing::Checkpointing(const Prepare& order, CheckpointFolder folder, Duration patience,
                             std::function<void(const Report&)> report)
    : report_(std::move(report)), server_(folder.store().folder(), order.peer_key, order.host_name) {
  tools_->folder = std::move(folder);
  tools_->key = order.peer_key;
  tools_->network = own_address(0).network;
  tools_->patience = patience;
}

void Checkpointing::run(Errands& errands, int step, std::function<CheckpointDone(Tools&)> work) {
  errands.run(
      [tools = tools_, work = std::move(work)] {
        try {
          return work(*tools);
        } catch (const std::system_error& error) {
          return CheckpointDone{.how = How::failed, .trouble = error.what()};
        }
      },
      [this, step](CheckpointDone done) {
        done.step = step;
        done.clock = wall_clock_now();
        report_(done);
      });
}

/// The job waits for this, so it does not share the thread that yields to the job.
void Checkpointing::take(const Restore& order) {
  run(looking_, order.step, [order](Tools& tools) {
    std::map<std::string, DepotLine> lines;
    const auto call_depot = [&](const Depot& depot) {
      return lines.try_emplace(depot.host, line_to(depot, tools)).first->second.call();
    };
    return restore(tools.folder, order, call_depot, progress_of(tools));
  });
}

void Checkpointing::take(const WatchSaves& order) {
  owes_last_look_ = order.is_last;
  if (order.is_last) return;
  looking_.run([folder = tools_->folder] { return std::make_shared<SaveWatch>(folder); },
               [this](std::shared_ptr<SaveWatch> saves) {
                 saves_ = std::move(saves);
                 listing_ = saves_->placed();
                 report_(FolderStill{});
               });
}

void Checkpointing::take(const KeepSave& order) {
  const bool is_current = order.version == version_;
  run(copying_, order.step, [order, is_current, listing = listing_](Tools& tools) {
    return is_current ? keep_save(order, listing, tools) : CheckpointDone{.how = How::changed};
  });
}

void Checkpointing::take(const NoteCheckpoint& order) {
  // A copy to a host that is lost must not hold up the end.
  if (order.is_last) tools_->is_cancelled = true;
  if (order.is_last) saves_.reset();
  run(order.is_last || !saves_ ? looking_ : copying_, order.step,
      [order](Tools& tools) { return note_checkpoint(order, tools); });
}

void Checkpointing::look(const Interruptions& interruptions) {
  looking_.run(
      [saves = saves_, interruptions, is_last = std::exchange(owes_last_look_, false)] {
        return saves->look(interruptions, is_last);
      },
      [this](SaveWatch::Look look) {
        next_look_ = monotonic_now() + look.pause;
        soonest_look_ = monotonic_now() + look.shortest_pause;
        if (look.changing) report_(*look.changing);
        if (!look.still) return;
        version_ = look.still->version;
        listing_ = std::move(look.listing);
        report_(*look.still);
      });
}

void Checkpointing::watch(Poller& poller, const Interruptions& interruptions) {
  if (saves_ && !looking_.is_busy()) {
    if (owes_last_look_ || poller.due(next_look_)) {
      look(interruptions);
    } else if (poller.due(soonest_look_)) {
      poller.on(saves_->bell(), POLLIN, [this] { next_look_ = {}; });
    }
  }
  if (const uint64_t moves = tools_->moves; moves != moves_told_ && poller.due(next_word_)) {
    moves_told_ = moves;
    next_word_ = poller.now() + kBetweenWords;
    report_(CheckpointMoves{});
  }
  copying_.watch(poller);
  looking_.watch(poller);
}

Peeked ask_store(const AskStore& order) try {
  // It lasts as long as the agent, since a content is read and written in pieces.
  static Store store = [&] {
    const std::string home = environment_value("HOME");
    if (chdir(find_work_folder(order.workdir, home).c_str()) != 0 &&
        (order.workdir.required || chdir(home.c_str()) != 0))
      throw_errno("cannot use the work folder");
    return CheckpointFolder({order.folder}, home).store();
  }();
  return {{{.bytes = fields::encode(store.answer(fields::decode<checkpoint::Request>(order.request)))}}};
} catch (const std::runtime_error& error) {
  return {{{.error = error.what()}}};
}

}  // namespace tpurun::agent
