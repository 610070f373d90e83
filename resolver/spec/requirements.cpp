#include "resolver/spec/requirements.h"

#include <fmt/core.h>

#include "base/version.h"

namespace tpurun {
namespace {

std::string package_name(std::string_view typed, const Place& place, Diagnostics& diagnostics) {
  std::string name = lower(trim(typed));
  if (name.empty() || name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-_.") != std::string::npos)
    diagnostics.error(place, fmt::format("`{}` is not the name of a package", typed));
  return name;
}

Package read_package(std::string_view name, std::string_view condition, const Reader& reader) {
  const Package package{package_name(name, reader.place(), reader.diagnostics()),
                        trim(condition).empty() ? "*" : std::string(trim(condition))};
  if (!is_version_condition(package.version) || reader.is_map() || reader.is_list())
    reader.mismatch(R"(a version or a condition such as ">=0.4,<0.6")");
  return package;
}

/// A map of conditions, or a list of lines as in requirements.txt.
std::vector<Package> read_packages(const Reader& reader) {
  std::vector<Package> packages;
  for (const Node::Entry& entry : reader.node().entries)
    packages.push_back(read_package(entry.key, entry.value->text, reader.child(entry)));
  for (const Reader& item : reader.is_map() ? std::vector<Reader>{} : reader.items()) {
    const std::string line = item.text();
    const size_t end = std::min(line.find_first_of("<>=!~ "), line.size());
    if (!line.empty()) packages.push_back(read_package(line.substr(0, end), line.substr(end), item));
  }
  return packages;
}

}  // namespace

Requirements read_requirements(const Reader& reader) {
  Requirements require;
  reader.fields({
      {"device",
       [&](const Reader& r) {
         const Strings devices{"tpu", "gpu", "cpu"};
         if (const auto index = r.choice(devices)) require.device = devices[*index];
       }},
      {"same",
       [&](const Reader& r) {
         for (const Reader& item : r.items())
           require.same.push_back(package_name(item.node().text, item.place(), item.diagnostics()));
       }},
      {"packages", [&](const Reader& r) { require.packages = read_packages(r); }},
  });
  return require;
}

}  // namespace tpurun
