#include "launcher/agent/errands/errands.h"

#include <sys/socket.h>

#include "base/local_socket.h"
#include "launcher/agent/errands/tasks.h"
#include "launcher/agent/queries/queries.h"
#include "launcher/protocol/fields.h"

namespace tpurun::agent {
namespace {

constexpr Duration kBetweenWords = 500ms;
/// The agent's end does not wait longer for a bucket. The lease then runs out by itself.
constexpr Duration kLongestRelease = 1500ms;

[[noreturn]] void throw_cancelled() { throw std::system_error(ECANCELED, std::generic_category()); }

/// It keeps its rclone from one renewal to the next.
void renew_or_release(const std::shared_ptr<Errands::Tools>& tools, bool releases) try {
  const auto prefix = tools->prefix();
  if (prefix && prefix->lease.is_taken()) {
    const auto watch = [own = tools.get(), end = std::optional<Time>()](bool) mutable {
      if (own->is_finishing && monotonic_now() > end.emplace(end.value_or(monotonic_now() + kLongestRelease)))
        throw_cancelled();
    };
    std::optional<bucket::Bucket>& opened = tools->leasing;
    if (std::exchange(tools->leasing_version, tools->access.version()) != tools->access.version())
      opened.reset();
    bucket::Bucket& bucket = opened ? *opened : opened.emplace(tools->access.open(prefix->url, true, watch));
    releases ? prefix->lease.release(bucket) : prefix->lease.renew(bucket);
  }
  if (releases) tools->leasing.reset();
} catch (const std::runtime_error&) {
  tools->leasing.reset();  // The next upload finds out whether the lease still counts.
}

}  // namespace

void Errands::note(const Errand& errand) {
  if (const auto* use = std::get_if<UseBuckets>(&errand.task))
    std::tie(run_id_, host_) = std::tie(use->run_id, use->host);
  if (const auto* lent = std::get_if<LendKeys>(&errand.task))
    has_borrowed_ = has_borrowed_ || lent->run_id.empty();
  if (std::holds_alternative<UploadShare>(errand.task)) ++tools_->cuts;
}

void Errands::take(const Errand& errand, const CheckpointFolder& folder) {
  if (!tools_)  // NOLINTNEXTLINE(modernize-make-shared): that cannot name the fields.
    tools_.reset(new Tools{.agent_path = agent_path_, .cache = DataCache(data_folder(agent_path_))});
  note(errand);
  const auto is_cut = [tools = tools_, cuts = tools_->cuts.load(), step = errand.step] {
    return tools->is_finishing || (step != 0 && tools->cuts != cuts);
  };
  working_.run(
      [tools = tools_, errand, folder, is_cut] {
        checkpoint::work_in_background();
        const auto watch = [&](bool has_moved) {
          if (has_moved) ++tools->moves;
          if (is_cut()) throw_cancelled();
        };
        return is_cut() ? ErrandDone{} : run_errand(errand.task, {*tools, errand.url, folder, watch});
      },
      [this, is_cut, step = errand.step](ErrandDone done) {
        moves_told_ = tools_->moves;
        done.step = step;
        if (!is_cut()) report_(done);
      });
}

void Errands::end_attempt() {
  if (tools_) ++tools_->cuts;
}

/// A detached run's agent has no link to tpurun, so another agent brings them.
void Errands::take_renewed_keys() {
  const Fd line = accept_local(keys_listener_.get(), 0);
  const timeval limit{.tv_usec = 200'000};
  setsockopt(line.get(), SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit);
  const std::optional<Errand> errand =
      fields::try_decode<Errand>(read_all(line.get(), size_t{1} << 20).value_or(""));
  if (!errand) return;
  if (const auto* lent = std::get_if<LendKeys>(&errand->task))
    tools_->access.lend(scheme_of(errand->url), lent->keys);
}

void Errands::keep_lease(bool releases) {
  leasing_.run(
      [tools = tools_, releases] {
        renew_or_release(tools, releases);
        return true;
      },
      [](bool) {});
}

void Errands::watch(Poller& poller) {
  if (!tools_) return;
  // Another agent of the run may have the name for a while.
  if (has_borrowed_ && !keys_listener_) {
    keys_listener_ = bind_local(keys_socket(run_id_, host_), SOCK_STREAM | SOCK_NONBLOCK);
    listen(keys_listener_.get(), SOMAXCONN);
  }
  if (keys_listener_) poller.on(keys_listener_.get(), POLLIN, [this] { take_renewed_keys(); });
  if (const auto prefix = tools_->prefix();
      prefix && !is_finishing_ && !leasing_.is_busy() && poller.due(next_renewal_)) {
    poller.due(next_renewal_ = poller.now() + prefix->lease.between_renewals());
    keep_lease(false);
  }
  if (working_.is_busy() && poller.due(next_word_)) {
    poller.due(next_word_ = poller.now() + kBetweenWords);
    if (std::exchange(moves_told_, tools_->moves) != tools_->moves && !is_finishing_) report_(ErrandMoves{});
  }
  working_.watch(poller);
  leasing_.watch(poller);
}

bool Errands::finish() {
  if (!tools_) return true;
  tools_->is_finishing = true;
  if (!std::exchange(is_finishing_, true) && tools_->prefix()) keep_lease(true);
  return !working_.is_busy() && !leasing_.is_busy();
}

}  // namespace tpurun::agent
