// A tree on its way into the caches of all hosts.
#include <fmt/core.h>

#include <set>
#include "launcher/protocol/fields.h"
#include "launcher/protocol/leases.h"
#include "launcher/session/supply/couriers.h"
#include "launcher/sync/rounds.h"
#include "launcher/sync/transfer.h"

namespace tpurun {
namespace {

constexpr size_t kWindow = 8;

class Spreading {
 public:
  Spreading(Couriers& couriers, const Tree& tree)
      : couriers_(couriers),
        tree_(tree),
        hashes_(mapped(tree.listing, &sync::Entry::hash)),
        hosts_(couriers.size()),
        servers_(couriers.size()) {}

  /// Gives how much the host that lacks most will get.
  int64_t begin(const std::vector<bool>& takes_part) {
    const BeginTree order{tree_.version, sync::compress(fields::encode(tree_.listing)), new_run_key()};
    if (order.listing.size() + 1024 > Channel::kLargestMessage)
      throw std::system_error(EFBIG, std::generic_category(), "the data has too many files to list");
    const Couriers::Answers answers = couriers_.must("", [&](size_t host) -> std::optional<Errand::Task> {
      if (!takes_part[host]) return std::nullopt;
      return BeginTree{order.version, order.listing, order.key, couriers_.plan().hosts[host].name};
    });
    std::vector<std::vector<uint64_t>> had(answers.size());
    for (size_t host = 0; host < answers.size(); ++host) {
      const ErrandDone done = answers[host].value_or(ErrandDone{});
      servers_[host] = done.server;
      if (done.hashes.size() == hashes_.size()) had[host] = done.hashes;
      for (size_t i = 0; i < had[host].size(); ++i) hashes_[i] = hashes_[i] != 0 ? hashes_[i] : had[host][i];
    }
    choose_files();
    int64_t most = 0;
    for (size_t host = 0; host < had.size(); ++host) {
      int64_t lacking = 0;
      for (const uint32_t i : had[host].empty() ? std::vector<uint32_t>{} : files_) {
        hosts_[host].has.push_back(had[host][i] != 0 && had[host][i] == hashes_[i]);
        lacking += hosts_[host].has.back() ? 0 : tree_.listing[i].size;
      }
      most = std::max(most, lacking);
    }
    return most;
  }

  void fill() {
    const std::vector<int64_t> sizes = mapped(files_, [this](uint32_t i) { return tree_.listing[i].size; });
    while (true) {
      for (size_t host = 0; host < hosts_.size(); ++host) {
        if (!couriers_.is_fit(host)) hosts_[host].has.clear();
      }
      const std::vector<sync::Intake> intakes = sync::plan_round(sizes, hosts_);
      if (intakes.empty()) return;
      tree_.url.empty() ? send(intakes) : download(intakes);
      pull(intakes);
    }
  }

  const std::vector<uint64_t>& hashes() const { return hashes_; }

 private:
  /// One for each content, as far as that is known.
  void choose_files() {
    std::set<uint64_t> seen;
    for (uint32_t i = 0; i < tree_.listing.size(); ++i) {
      if (S_ISREG(tree_.listing[i].mode) && (hashes_[i] == 0 || seen.insert(hashes_[i]).second))
        files_.push_back(i);
    }
  }

  std::vector<uint32_t> in_listing(const std::vector<uint32_t>& files) const {
    return mapped(files, [this](uint32_t file) { return files_[file]; });
  }

  void note_arrival(size_t host, const std::vector<uint32_t>& files) {
    for (const uint32_t file : files) hosts_[host].has[file] = true;
  }

  void send(const std::vector<sync::Intake>& intakes) {
    std::vector<sync::Transfer> transfers(intakes.size(), sync::Transfer(kWindow));
    const auto entry_of = [&](size_t host, size_t file) { return files_[intakes[host].from_source[file]]; };
    for (size_t host = 0; host < intakes.size(); ++host) {
      for (const uint32_t i : in_listing(intakes[host].from_source))
        transfers[host].add(tree_.listing[i].size);
    }
    const auto next_order = [&](size_t host) -> std::optional<Order> {
      const std::optional<sync::Batch> batch =
          couriers_.trouble(host) ? std::nullopt : transfers[host].next();
      if (!batch) return std::nullopt;
      WritePieces order;
      for (const auto& [file, offset, size] : *batch)
        order.pieces.push_back({entry_of(host, file), offset, size});
      order.bytes = sync::compress(sync::read_batch(
          *batch, [&](size_t file) { return tree_.path_of(tree_.listing[entry_of(host, file)]); }));
      return Errand{std::move(order)};
    };
    couriers_.group().stream<ErrandDone>(next_order, [&](size_t host, const ErrandDone& done) {
      transfers[host].acknowledge();
      couriers_.note(host, done);
    });
    for (size_t host = 0; host < intakes.size(); ++host) {
      if (transfers[host].is_done()) note_arrival(host, intakes[host].from_source);
      if (!transfers[host].is_done() && couriers_.is_fit(host))
        couriers_.note(host, {Problem::stall, "it has stopped taking the data"});
    }
  }

  void download(const std::vector<sync::Intake>& intakes) {
    const Couriers::Answers answers =
        couriers_.must(tree_.url, [&](size_t host) -> std::optional<Errand::Task> {
          if (intakes[host].from_source.empty()) return std::nullopt;
          return TakeObjects{in_listing(intakes[host].from_source)};
        });
    for (size_t host = 0; host < intakes.size(); ++host) {
      const std::vector<uint64_t> hashes = answers[host].value_or(ErrandDone{}).hashes;
      if (hashes.size() != intakes[host].from_source.size()) continue;
      for (size_t i = 0; i < hashes.size(); ++i) hashes_[files_[intakes[host].from_source[i]]] = hashes[i];
      note_arrival(host, intakes[host].from_source);
    }
  }

  void pull(const std::vector<sync::Intake>& intakes) {
    const Couriers::Answers answers = couriers_.ask("", [&](size_t host) -> std::optional<Errand::Task> {
      PullFiles order{.timeout = leases_of(couriers_.plan()).silence()};
      for (const auto& [holder, files] : intakes[host].from_hosts)
        order.shares.push_back({servers_[holder], in_listing(files),
                                mapped(files, [this](uint32_t file) { return hashes_[files_[file]]; })});
      // Each begins with another, so that no link is idle.
      const auto later = std::ranges::count_if(intakes[host].from_hosts,
                                               [&](const auto& share) { return share.first > host; });
      std::ranges::rotate(order.shares, order.shares.end() - later);
      return order.shares.empty() ? std::nullopt : std::optional(std::move(order));
    });
    for (size_t host = 0; host < intakes.size(); ++host) {
      const bool has_worked = !answers[host].value_or(ErrandDone{Problem::stall}).has_failed();
      for (const auto& share : intakes[host].from_hosts)
        has_worked ? note_arrival(host, share.second) : void(hosts_[host].is_cut_off = true);
    }
  }

  Couriers& couriers_;
  const Tree& tree_;
  std::vector<uint64_t> hashes_;
  std::vector<uint32_t> files_;  ///< The rounds count these, which are indices into the listing.
  std::vector<sync::Holding> hosts_;
  std::vector<StoreAddress> servers_;
};

}  // namespace

uint64_t Couriers::spread(const Tree& tree, const std::function<void(int64_t)>& on_copying,
                          const std::string& machine) {
  const Answers found = must("", [&](size_t) { return FindTrees{{tree.version}}; });
  uint64_t hash = 0;
  std::vector<bool> takes_part(size());
  std::set<std::string> caches;
  bool is_needed = false;
  for (size_t host = 0; host < size(); ++host) {
    const ErrandDone done = found[host].value_or(ErrandDone{});
    // Of the hosts that share a home, one does the work.
    takes_part[host] = !done.hashes.empty() && (machine.empty() || done.machine == machine) &&
                       caches.insert(done.server.store).second;
    if (!takes_part[host]) continue;
    is_needed = is_needed || done.hashes[0] == 0;
    hash = std::max(hash, done.hashes[0]);
  }
  if (!is_needed) return hash;
  Spreading spreading(*this, tree);
  if (const int64_t bytes = spreading.begin(takes_part); bytes > 0 && on_copying) on_copying(bytes);
  spreading.fill();
  const auto place = [&](size_t host) {
    return takes_part[host] ? std::optional(PlaceTree{spreading.hashes()}) : std::nullopt;
  };
  for (const std::optional<ErrandDone>& done : must("", place)) hash = done ? done->hashes.at(0) : hash;
  return hash;
}

}  // namespace tpurun
