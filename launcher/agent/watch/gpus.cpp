#include "launcher/agent/watch/accelerators.h"

#include <set>

#include "base/child.h"
#include "launcher/agent/watch/processes.h"

namespace tpurun::agent {
namespace {

constexpr int64_t kMebibyte = 1 << 20;
constexpr int kFirstDriverWithSeveralInstances = 570;

/// Empty if it fails.
std::string ask_nvidia_smi(const std::string& program, Strings arguments, Duration timeout) {
  arguments.insert(arguments.begin(), program);
  return program.empty() ? "" : output_of(arguments, timeout).value_or("");
}

/// The first word of that file such as "570.86.15".
int driver_version() {
  const std::string text = file_text("/proc/driver/nvidia/version");
  for (const std::string_view word : words(text)) {
    if (const auto major = parse_integer(split(word, '.')[0]); major && contains(word, "."))
      return static_cast<int>(*major);
  }
  return 0;
}

}  // namespace

Strings parse_gpu_list(std::string_view listing, int driver_version) {
  Strings whole;
  Strings instances;
  for (const std::string_view line : split(listing, '\n')) {
    const size_t at = line.find("(UUID: ");
    if (at == std::string_view::npos) continue;
    const std::string id(line.substr(at + 7, line.rfind(')') - at - 7));
    (id.starts_with("MIG-") ? instances : whole).push_back(id);
  }
  if (instances.empty()) return whole;
  return driver_version >= kFirstDriverWithSeveralInstances ? instances : Strings{instances[0]};
}

Strings visible_gpus(const Strings& present, std::string_view variable) {
  Strings visible;
  std::set<std::string_view> named;
  for (std::string_view entry : split(variable, ',')) {
    entry = trim(entry);
    const auto may_be = [&](const std::string& id) {
      return id.empty() || id.starts_with(entry) || (id.starts_with("MIG-") && entry.starts_with("MIG-"));
    };
    const bool is_id = entry.starts_with("GPU-") || entry.starts_with("MIG-");
    const int64_t index =
        is_id ? std::ranges::find_if(present, may_be) - present.begin() : number_in(entry, -1);
    if (!named.insert(entry).second) return {};
    if (index < 0 || index >= std::ssize(present) ||
        (visible.size() == present.size() && !entry.starts_with("MIG-")))
      break;
    visible.push_back(present[static_cast<size_t>(index)]);
  }
  return visible;
}

int count_gpus(const Strings& environment, const std::string& nvidia_smi) {
  Strings gpus = parse_gpu_list(ask_nvidia_smi(nvidia_smi, {"-L"}, 30s), driver_version());
  if (gpus.empty()) gpus.resize(accelerators().gpu_files.size());
  const auto apply = [&](const std::string& name) {
    const auto* entry =
        find_first(environment, [&](const auto& each) { return each.starts_with(name + "="); });
    if (entry != nullptr) gpus = visible_gpus(gpus, std::string_view(*entry).substr(name.size() + 1));
    return entry != nullptr;
  };
  if (accelerators().has_amd) apply("ROCR_VISIBLE_DEVICES");
  if (!accelerators().has_amd || !apply("HIP_VISIBLE_DEVICES")) apply("CUDA_VISIBLE_DEVICES");
  return static_cast<int>(gpus.size());
}

std::vector<GpuUse> read_gpu_use(const std::string& nvidia_smi) {
  std::vector<GpuUse> gpus;
  if (accelerators().has_amd) {
    for (const std::string& file : accelerators().gpu_files) {
      const std::string folder = "/sys/class/drm" + file.substr(file.rfind('/')) + "/device/";
      const auto figure = [&](const char* name) { return number_in(trim(file_text(folder + name))); };
      gpus.push_back({static_cast<int>(gpus.size()), static_cast<int>(figure("gpu_busy_percent")),
                      figure("mem_info_vram_used"), figure("mem_info_vram_total")});
    }
    std::erase_if(gpus, [](const GpuUse& gpu) { return gpu.total_bytes == 0; });
    return gpus;
  }
  const std::string table =
      ask_nvidia_smi(nvidia_smi,
                     {"--query-gpu=index,utilization.gpu,memory.used,memory.total,utilization.memory",
                      "--format=csv,noheader,nounits"},
                     2s);
  for (const std::string_view line : split(table, '\n')) {
    const std::vector<std::string_view> cells = split(line, ',');
    if (cells.size() < 4) continue;
    const auto cell = [&](size_t i) { return number_in<int>(trim(cells[i]), -1); };
    gpus.push_back({cell(0), cell(1) < 0 ? std::nullopt : std::optional(cell(1)),
                    std::max(cell(2), 0) * kMebibyte, std::max(cell(3), 0) * kMebibyte});
    if (cells.size() > 4 && cell(4) >= 0) gpus.back().memory_percent = cell(4);
  }
  return gpus;
}

std::string find_gpu_trouble(const std::string& nvidia_smi) {
  if (accelerators().gpu_files.empty() || accelerators().has_amd) return {};
  const Finished finished = run_to_end({nvidia_smi, "-L"}, 3s).value_or(Finished{});
  const std::string said = finished.out + finished.err;
  for (const std::string_view line : split(said, '\n')) {
    if (contains(line, "Unable to determine the device handle") || contains(line, "GPU is lost"))
      return printable(std::string(line.substr(0, 200)));
  }
  return {};
}

bool has_lingering_memory(const std::string& nvidia_smi) {
  if (none_of(read_gpu_use(nvidia_smi), [](const GpuUse& gpu) { return gpu.memory_bytes > 512 * kMebibyte; }))
    return false;
  const std::string users =
      ask_nvidia_smi(nvidia_smi, {"--query-compute-apps=pid", "--format=csv,noheader"}, 2s);
  return none_of(words(users),
                 [](std::string_view pid) { return stat_of(number_in<pid_t>(pid)).has_memory; });
}

}  // namespace tpurun::agent
