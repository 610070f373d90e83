// The three ways in which a job's parts are numbered. They are different types, so that one is never used for
// another by mistake.
#pragma once

#include <concepts>

#include "base/text.h"

namespace tpurun {

/// A command that an agent runs, with every process that descends from it: a worker, a service or a step
/// before the start. The workers come first, in the order of their ranks.
enum class TaskId : int32_t {};
/// A worker's place in the job.
enum class Rank : int32_t {};
/// A process's place in one group of the collective runtime.
enum class MemberId : int32_t {};

template <class T>
concept Id = std::same_as<T, TaskId> || std::same_as<T, Rank> || std::same_as<T, MemberId>;

constexpr int number(Id auto id) { return static_cast<int>(id); }

constexpr TaskId task_of(Rank rank) { return TaskId{number(rank)}; }
/// Only for a task that is a worker.
constexpr Rank rank_of(TaskId task) { return Rank{number(task)}; }

inline constexpr TaskId kAllTasks{-1}, kPreparingTask{-2}, kHookTask{-3};
constexpr TaskId setup_task(int host) { return TaskId{-4 - host}; }

using Ranks = std::vector<Rank>;

inline std::string name_ranks(const Ranks& ranks) { return name_ranks(mapped(ranks, number<Rank>)); }

}  // namespace tpurun
