// An attempt before any worker starts: the claim to the outputs, the sync, and the steps of the workplace.
#include <system_error>

#include "base/network.h"
#include "launcher/agent/attempt.h"
#include "launcher/agent/errands/data_cache.h"
#include "launcher/agent/queries/queries.h"
#include "launcher/checkpoint/compile_cache.h"

namespace tpurun::agent {

void Attempt::obey(const Prepare& order) {
  preparation_ = order;
  prepared_since_ = file_clock_now();
  if (lasting_.syncing && order.code != 0 && order.code == lasting_.synced) preparation_.syncs = false;
  if (preparation_.syncs) lasting_.syncing.reset();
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

void Attempt::begin_sync() {
  if (kill_all_at_) return;
  // A link to data that the spec no longer names would be read by the job, and followed by the sync.
  const std::string& folder = preparation_.workdir.path;
  if (!preparation_.run_id.empty())
    DataCache(data_folder(agent_path_))
        .unlink_others(folder,
                       mapped(preparation_.data, [&](const DataSet& set) { return folder + "/" + set.to; }));
  if (!preparation_.syncs) return begin_workplace();
  lasting_.syncing.emplace(preparation_, [&uplink = uplink_](const Report& report) { uplink.post(report); });
  if (listing_) lasting_.syncing->take(*listing_);
  listing_.reset();
}

/// It follows Prepare at once, and so may come while the claim is being made.
void Attempt::obey(const SyncListing& order) {
  if (lasting_.syncing) return lasting_.syncing->take(order);
  listing_ = order;
}

void Attempt::advance_sync(Poller& poller) {
  if (!lasting_.syncing) return;
  if (!workers_.empty()) lasting_.syncing->stop_relaying();
  lasting_.syncing->watch(poller, uplink_.moved_at());
  if (!preparation_.syncs) return;
  if (sync_moved_at_ != lasting_.syncing->moved_at()) tell_progress("sync");
  sync_moved_at_ = lasting_.syncing->moved_at();
  if (!lasting_.syncing->has_ended()) return;
  preparation_.syncs = false;
  const std::optional<Refused>& refusal = lasting_.syncing->refusal();
  lasting_.synced = refusal ? 0 : preparation_.code;
  refusal ? uplink_.post(*refusal) : begin_workplace();
}

void Attempt::begin_workplace() {
  preparation_.set_up.push_back(lasting_.set_up);
  workplace_.emplace(preparation_, agent_path_, upstream_.is_in_effect() ? nullptr : &lasting_.ports);
  advance_preparation({});
}

void Attempt::tell_progress(const char* step) {
  if (std::exchange(step_told_, step) == step && monotonic_now() < next_progress_) return;
  next_progress_ = monotonic_now() + 250ms;
  uplink_.post(Preparing{step});
}

void Attempt::advance_preparation(const Exited& last) {
  if (!workplace_ || kill_all_at_) return;
  const auto step = workplace_->next_step(last);
  if (const auto* result = std::get_if<Report>(&step)) return finish_preparation(*result);
  if (const auto* chore = std::get_if<Workplace::Chore>(&step)) {
    tell_progress(workplace_->step_name());
    const auto work = [chore = *chore] {
      chore.work();
      return true;
    };
    return devices_.run(work, [this, last](bool) { advance_preparation(last); });
  }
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
        kPreparingTask, std::get<Program>(step),
        [this, is_setup = name == "setup"](const Report& report) {
          const auto* exited = std::get_if<Exited>(&report);
          const auto* output = std::get_if<Output>(&report);
          if (is_setup && output != nullptr && step_told_ == "setup") tell_progress("setup");
          // Like all that tpurun says before the start, it keeps off the job's stdout.
          if (is_setup && (output != nullptr || exited != nullptr))
            uplink_.post(
                Output{setup_task(preparation_.host), Stream::err, output != nullptr ? output->bytes : ""});
          if (exited != nullptr) advance_preparation(*exited);
        },
        start_keeper(std::get<Program>(step)));
  } catch (const std::system_error& error) {
    advance_preparation({.status = {.code = 126}, .start_error = error.what()});
  }
}

void Attempt::note_files(const std::set<std::string>& restored, std::function<void(const Strings&)> then) {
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

void Attempt::finish_preparation(const Report& result) {
  const auto* prepared = std::get_if<Prepared>(&result);
  if (prepared == nullptr) return uplink_.post(result);
  lasting_.set_up = prepared->set_up;
  if (preparation_.awaits_notices && !preparation_.run_id.empty())
    notices_.emplace(preparation_.metadata_host, prepared->metadata, post_);
  note_files({}, [this, complete = *prepared](const Strings& recovered) mutable {
    complete.recovered = recovered;
    if (notices_) complete.metadata = notices_->latest();
    open_caches(std::move(complete));
  });
}

void Attempt::open_caches(Prepared prepared) {
  const auto go_on = [this](Prepared complete) {
    preparation_.checkpoints.path.empty() ? post_prepared(std::move(complete))
                                          : open_checkpoints(std::move(complete));
  };
  if (preparation_.cache_name.empty()) return go_on(std::move(prepared));
  const checkpoint::CompileCache cache(cache_folder());
  const auto open = [cache] {
    cache.keep_bound();
    Fd lock = cache.hold();
    return std::pair(std::move(lock), cache.settle());
  };
  auto note = [this, cache, go_on, prepared](std::pair<Fd, uint64_t> opened) mutable {
    std::tie(lasting_.cache_lock, prepared.caches) = std::move(opened);
    lasting_.backup.copy_cache(cache_folder());
    if (cache.has_neighbours()) pruning_.run([cache] { return cache.prune_neighbours(); }, [](int64_t) {});
    go_on(std::move(prepared));
  };
  // Most jobs compile nothing, and need no thread for it.
  cache.is_there() ? disk_.run(open, note) : note(open());
}

void Attempt::obey(const TakeCaches& order) {
  const auto take = [order, own = preparation_, folder = cache_folder(), timeout = leases_.silence()] {
    checkpoint::CompileCache cache(folder, order.replaces ? checkpoint::CompileCache::Taking::all
                                                          : checkpoint::CompileCache::Taking::new_names);
    CachesTaken taken;
    for (const StoreAddress& source : order.sources) {
      if (taken.trouble.empty())
        taken.trouble = cache.take_from(
            checkpoint::call_store(source, own.peer_key, network_name(), timeout, [] {}, own.cache_name));
    }
    taken.caches = checkpoint::digest_of(cache.list());
    return taken;
  };
  caching_.run(take, [this](CachesTaken taken) {
    try {
      taken.server = serve_stores();
    } catch (const std::system_error& error) {
      taken.trouble = error.what();
    }
    uplink_.post(taken);
  });
}

void Attempt::open_checkpoints(Prepared prepared) {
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
  disk_.run(look, [this, prepared = std::move(prepared)](Found found) mutable {
    if (!found.error.empty())
      return uplink_.post(
          Refused{Problem::checkpoint, "it cannot keep checkpoints: " + found.error,
                  "`checkpoints` must name a folder, and tpurun must be able to write beside it"});
    prepared.inventory = std::move(found.inventory);
    checkpointing_.emplace(preparation_, found.folder, observer_.files(), leases_.silence(), post_);
    post_prepared(std::move(prepared));
  });
}

StoreAddress Attempt::serve_stores() {
  std::optional<checkpoint::StoreServer>& store = lasting_.store;
  const checkpoint::Served served{checkpointing_ ? checkpointing_->folder().path() : "",
                                  spools_folder(agent_path_), compile_caches_folder(agent_path_)};
  const int port =
      (store ? *store : store.emplace(served, preparation_.peer_key, preparation_.host_name)).port();
  return {.host = preparation_.host_name, .address = own_address(port)};
}

void Attempt::post_prepared(Prepared prepared) try {
  prepared.inventory.server.host = preparation_.host_name;
  if (preparation_.has_voter || checkpointing_ || prepared.caches != 0)
    prepared.inventory.server.address = serve_stores().address;
  uplink_.post(prepared);
} catch (const std::system_error& error) {
  uplink_.post(Refused{Problem::port, error.what()});
}

/// What the restore has brought is only an output if this run has written it. Each such file is one seat's.
void Attempt::obey(const WatchSaves& order) {
  if (!checkpointing_) return;
  if (order.is_last) return checkpointing_->take(order);
  std::set<std::string> restored;
  for (const SavedFile& file : order.checkpoint.files) {
    if (file.seat == order.seat && file.generation >= order.checkpoint.run_began)
      restored.insert(checkpointing_->folder().path_of(file.name));
  }
  note_files(restored, [this, order](const Strings&) {
    if (checkpointing_) checkpointing_->take(order);
  });
}

}  // namespace tpurun::agent
