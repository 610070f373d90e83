// The agent before any worker starts: the claim to the outputs, the sync, and the steps of the workplace.
#include <system_error>
#include <utility>

#include "launcher/agent/agent.h"
#include "launcher/agent/checkpoints/holdings.h"
#include "launcher/agent/prepare/machine.h"
#include "launcher/agent/prepare/work_folder.h"

namespace tpurun::agent {

void Agent::obey(const Prepare& order) {
  kill_timeout_ = order.kill_timeout;
  preparation_ = order;
  prepared_since_ = file_clock_now();
  if (!order.ticket.empty()) tickets_->keep_taken(order.ticket);
  const std::string home = environment_of(order).get("HOME");
  preparation_.workdir.path = find_work_folder(order.workdir, home);
  if (order.outputs.empty() && order.checkpoints.path.empty()) return begin_sync();
  disk_.run([agent = agent_path_, wish = preparation_, home] { return Claim(agent, wish, home); },
            [this](Claim claim) {
              claim_ = std::move(claim);
              const std::optional<Refused>& refusal = claim_.refusal();
              refusal ? uplink_.post(*refusal) : begin_sync();
            });
}

void Agent::begin_sync() {
  if (kill_all_at_) return;
  if (!preparation_.syncs) return begin_workplace();
  syncing_.emplace(preparation_, [this](const Report& report) { uplink_.post(report); });
  if (listing_) syncing_->take(*listing_);
  listing_.reset();
}

/// It follows Prepare at once, and so may come while the claim is being made.
void Agent::obey(const SyncListing& order) {
  if (syncing_) return syncing_->take(order);
  listing_ = order;
}

void Agent::obey(const SyncBlock& order) {
  if (syncing_) syncing_->take(order);
}

void Agent::obey(const SyncRelay& order) {
  if (syncing_) syncing_->take(order);
}

void Agent::advance_sync(Poller& poller) {
  if (!syncing_) return;
  if (!workers_.empty()) syncing_->stop_relaying();
  syncing_->watch(poller, uplink_.moved_at());
  if (!preparation_.syncs) return;
  if (std::exchange(sync_moved_at_, syncing_->moved_at()) != syncing_->moved_at()) tell_progress("sync");
  if (!syncing_->has_ended()) return;
  preparation_.syncs = false;
  const std::optional<Refused>& refusal = syncing_->refusal();
  refusal ? uplink_.post(*refusal) : begin_workplace();
}

void Agent::begin_workplace() {
  workplace_.emplace(preparation_, agent_path_);
  advance_preparation({});
}

void Agent::tell_progress(const char* step) {
  if (std::exchange(step_told_, step) == step && monotonic_now() < next_progress_) return;
  next_progress_ = monotonic_now() + 250ms;
  uplink_.post(Preparing{step});
}

void Agent::advance_preparation(const Exited& last) {
  if (!workplace_ || kill_all_at_) return;
  const auto step = workplace_->next_step(last);
  if (const auto* result = std::get_if<Report>(&step)) return finish_preparation(*result);
  if (const auto* look = std::get_if<Workplace::Look>(&step)) {
    tell_progress("devices");
    return devices_.run(*look, [this, last](const DeviceStock& devices) {
      if (workplace_ && !kill_all_at_) finish_preparation(workplace_->take_stock(last, devices));
    });
  }
  try {
    const std::string name = workplace_->step_name();
    tell_progress(name.c_str());
    tasks_.emplace_back(
        kPreparingTask, std::get<Program>(step), [this, is_setup = name == "setup"](const Report& report) {
          const auto* exited = std::get_if<Exited>(&report);
          const auto* output = std::get_if<Output>(&report);
          if (is_setup && output != nullptr && step_told_ == "setup") tell_progress("setup");
          // Like all that tpurun says before the start, it keeps off the job's stdout.
          if (is_setup && (output != nullptr || exited != nullptr))
            uplink_.post(
                Output{setup_task(preparation_.host), Stream::err, output != nullptr ? output->bytes : ""});
          if (exited != nullptr) advance_preparation(*exited);
        });
  } catch (const std::system_error& error) {
    advance_preparation({.status = {.code = 126}, .start_error = error.what()});
  }
}

void Agent::note_files(const std::set<std::string>& restored, std::function<void(const Strings&)> then) {
  const auto note = [home = workplace_ ? workplace_->home() : "", order = preparation_,
                     lost_since = claim_.lost_since(),
                     restored] { return JobFiles(order, home, lost_since, restored); };
  const auto begin = [this, then = std::move(then)](JobFiles files) {
    const Strings recovered = files.recovered();
    observer_.begin(std::move(files));
    then(recovered);
  };
  const bool reads_disk = !preparation_.outputs.empty() || !preparation_.finish_file.empty() ||
                          !preparation_.checkpoints.path.empty();
  reads_disk ? disk_.run(note, begin) : begin(note());
}

void Agent::finish_preparation(const Report& result) {
  const auto* prepared = std::get_if<Prepared>(&result);
  if (prepared == nullptr) return uplink_.post(result);
  if (preparation_.awaits_notices && !preparation_.run_id.empty())
    notices_.emplace(preparation_.metadata_host, prepared->metadata,
                     [this](const Metadata& news) { uplink_.post(news); });
  note_files({}, [this, complete = *prepared](const Strings& recovered) mutable {
    complete.recovered = recovered;
    if (notices_) complete.metadata = notices_->latest();
    preparation_.checkpoints.path.empty() ? uplink_.post(complete) : open_checkpoints(complete);
  });
}

void Agent::open_checkpoints(Prepared prepared) {
  struct Found {
    CheckpointFolder folder;
    Inventory inventory;
    std::string error;
  };
  const auto look = [order = preparation_, home = workplace_ ? workplace_->home() : "",
                     since = prepared_since_]() -> Found {
    try {
      const CheckpointFolder folder(order.checkpoints, home, order.host_name);
      Inventory inventory = take_inventory(folder, since);
      StoreAddress& server = inventory.server;
      // A spare may come while the job runs, and so leaves no mark in its folder.
      server.disk = !folder.is_mount() ? server.store : order.is_spare ? "" : folder.probe_identity();
      if (server.disk.empty() && !order.is_spare) server.disk = server.store;
      return {folder, std::move(inventory)};
    } catch (const std::system_error& error) {
      return {.error = error.what()};
    }
  };
  tell_progress("checkpoints");
  disk_.run(look, [this, prepared = std::move(prepared)](Found found) {
    try {
      if (!found.error.empty()) throw std::runtime_error(found.error);
      Prepared complete = prepared;
      complete.inventory = std::move(found.inventory);
      complete.inventory.server.host = preparation_.host_name;
      const auto post = [this](const Report& report) { uplink_.post(report); };
      complete.inventory.server.address = own_address(
          checkpointing_
              .emplace(preparation_, found.folder, observer_.files(), uplink_.leases().silence(), post)
              .store_port());
      uplink_.post(complete);
    } catch (const std::runtime_error& error) {
      uplink_.post(Refused{Problem::checkpoint, std::string("it cannot keep checkpoints: ") + error.what(),
                           "`checkpoints` must name a folder, and tpurun must be able to write beside it"});
    }
  });
}

/// What the restore has brought is only an output if this run has written it. Each such file is one seat's.
void Agent::obey(const WatchSaves& order) {
  if (order.is_last || !checkpointing_) return pass_to_checkpointing(order);
  std::set<std::string> restored;
  for (const SavedFile& file : order.checkpoint.files) {
    if (file.seat == order.seat && file.generation >= order.checkpoint.run_began)
      restored.insert(checkpointing_->folder().path_of(file.name));
  }
  note_files(restored, [this, order](const Strings&) { pass_to_checkpointing(order); });
}

}  // namespace tpurun::agent
