// A rank's standing in a group, as tpurun knows it: who the others are, what it waits for, and why the group
// has failed. All ranks get the first reason that tpurun hears of, and not the echoes.
#pragma once

#include <atomic>
#include <map>
#include <mutex>

#include "runtime/rendezvous/line.h"

namespace tpurun::peers {

struct Application {
  std::string name;
  int rank = 0, size = 0;
  std::vector<int> job_ranks;  ///< Empty when unknown.
};

struct Member {
  std::string label;  ///< "rank 2 on cpu01".
  int host = 0;
  std::string address, contact;
};

/// Safe to use from several threads. Failures are thrown as std::runtime_error.
class Membership {
 public:
  /// Waits for the others.
  Membership(const Application& application, const std::string& contact);

  int rank() const { return rank_; }
  const std::vector<Member>& members() const { return members_; }
  const Member& member(int rank) const { return members_[static_cast<size_t>(rank)]; }
  /// Readable when tpurun has news.
  int fd() const { return line_.fd(); }

  void say(const Strings& fields);
  void read_news();
  void throw_if_failed() {
    if (failed_) fail({});
  }
  /// Fails the group on every rank, without waiting for that.
  void abort(const std::string& reason);
  /// The same, and throws the reason that came first.
  [[noreturn]] void fail(const std::string& reason);
  /// Whether tpurun said a while ago that this member has gone.
  bool has_gone(int rank);

 private:
  int rank_;
  std::mutex mutex_;
  rendezvous::Line line_;
  std::vector<Member> members_;
  std::atomic<bool> failed_ = false;
  std::string own_reason_, first_reason_;
  Time patience_ends_{};
  std::map<int, Time> gone_;
};

}  // namespace tpurun::peers
