// What the supervisor knows of the workers' store, barriers and groups. It lasts for one attempt.
#pragma once

#include <deque>
#include <map>
#include <set>

#include "launcher/protocol/orders.h"

namespace tpurun::supervision {

/// One line of one task.
struct Caller {
  TaskId task{};
  int line = 0;

  auto operator<=>(const Caller&) const = default;
};

/// A call that has been blocked for a while.
struct GroupWait {
  int64_t number = 0;
  std::string call;
  std::vector<MemberId> awaited, unconnected;
  Time since{};
};

struct GroupMember {
  Caller caller;
  std::string contact;
  std::map<std::string, GroupWait> waits;  ///< By lane.
  std::optional<int64_t> left_after;       ///< This many collectives.
  bool gone = false;
  Duration waited{};
  int64_t long_waits = 0;
};

struct WorkerGroup {
  int size = 0;
  Ranks job_ranks;  ///< Empty when unknown.
  std::map<MemberId, GroupMember> members;
  Time since{};
  std::string failure;
};

struct Meetings {
  std::map<std::string, std::string> store;
  size_t stored_bytes = 0;
  std::map<Caller, std::string> getters;
  std::map<TaskId, std::deque<Caller>> at_barrier;
  int barriers_passed = 0;
  Time barrier_since{};

  std::map<std::string, WorkerGroup> forming;  ///< By name and members.
  std::map<int, WorkerGroup> groups;
  int groups_formed = 0;
  std::map<Caller, std::pair<int, MemberId>> seats;  ///< Each line's group, and its place there.

  std::set<TaskId> at_mpi_barrier;
  std::vector<MpiEntry> mpi_entries;
  Time mpi_barrier_since{};

  std::string failure;  ///< Once the job has failed, the answer to every call.
};

}  // namespace tpurun::supervision
