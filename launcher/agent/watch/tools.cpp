#include "launcher/agent/watch/processes.h"

#include <span>

#include "launcher/protocol/programs.h"

namespace tpurun::agent {
namespace {

using programs::is_one_of;
using Words = std::span<const std::string>;

/// Also in a cluster, as the `n` of `top -bn1` is.
bool has_flag(Words arguments, char letter, std::string_view long_name) {
  return any_of(arguments, [&](const std::string& word) {
    return word.starts_with("--") ? word.starts_with(long_name)
                                  : word.starts_with('-') && word.find(letter) != std::string::npos;
  });
}

/// Nothing unless it is a monitor.
std::optional<bool> goes_on_for_ever(std::string_view name, Words arguments) {
  const auto is_number = [](const std::string& word) {
    return word.find_first_not_of("0123456789.") == std::string::npos;
  };
  const auto numbers = std::ranges::count_if(arguments, is_number);
  // These take a pause, and then perhaps a count.
  if (is_one_of(name, {"vmstat", "iostat", "mpstat", "pidstat", "sar"})) return numbers == 1;
  if (is_one_of(name, {"dstat", "dool"})) return numbers < 2;
  if (is_one_of(name, {"htop", "nvtop", "nvitop"})) return true;
  if (name == "top") return !has_flag(arguments, 'n', "--iterations");
  if (name == "free") return has_flag(arguments, 's', "--seconds") && !has_flag(arguments, 'c', "--count");
  if (name == "gpustat") return has_flag(arguments, 'i', "--interval") || has_flag(arguments, 'i', "--watch");
  if (name == "tpu-info") return has_flag(arguments, '-', "--streaming");
  if (name != "nvidia-smi" && name != "dcgmi") return std::nullopt;
  if (!arguments.empty() && is_one_of(arguments[0], {"dmon", "pmon"}))
    return !has_flag(arguments, 'c', "--count");
  return any_of(arguments, [](const std::string& word) {
    return word.starts_with("--loop") ||
           (word.starts_with("-l") && !word.starts_with("-lg") && !word.starts_with("-lmc"));
  });
}

}  // namespace

Tool recognise_tool(const Strings& arguments) {
  Words words(arguments);
  // A tool may be a script.
  const std::string first = words.empty() ? "" : leaf_of(words[0]);
  if (first.starts_with("python") || programs::is_shell(first)) words = words.subspan(1);
  while (!words.empty() && is_one_of(words[0], {"-u", "-m"})) words = words.subspan(1);
  if (words.empty()) return Tool::none;
  const std::string name = leaf_of(words[0]);
  if (is_one_of(name, {"http.server", "tensorboard", "tensorboard.main", "jupyter-lab", "jupyter-notebook"}))
    return Tool::server;
  const std::optional<bool> is_endless = goes_on_for_ever(name, words.subspan(1));
  if (!is_endless) return Tool::none;
  return *is_endless ? Tool::monitor : Tool::finite_monitor;
}

}  // namespace tpurun::agent
