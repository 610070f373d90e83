// The few things that the whole program does with lists and maps.
#pragma once

#include <algorithm>
#include <functional>
#include <ranges>
#include <vector>

namespace tpurun {

using std::ranges::all_of, std::ranges::any_of, std::ranges::none_of;

/// Whether a list holds the item, or with `field` one that has it there.
template <class Field = std::identity>
bool has(const auto& list, const auto& item, Field field = {}) {
  return std::ranges::find(list, item, field) != std::ranges::end(list);
}

/// The first item that passes the test; null if none does.
auto* find_first(auto& list, const auto& test) {
  const auto found = std::ranges::find_if(list, test);
  return found != std::ranges::end(list) ? &*found : nullptr;
}

/// The first item that has `value` in that field; null if none has.
auto* find_by(auto& list, const auto& value, auto field) {
  return find_first(list, [&](const auto& item) { return std::invoke(field, item) == value; });
}

/// Null if the map lacks the key.
auto* find_in(auto& map, const auto& key) {
  const auto found = map.find(key);
  return found != map.end() ? &found->second : nullptr;
}

/// What a function, or a field, gives for each item.
auto mapped(auto&& list, const auto& function) {
  std::vector<std::remove_cvref_t<decltype(std::invoke(function, *std::ranges::begin(list)))>> results;
  results.reserve(std::ranges::size(list));
  for (auto&& item : list) results.push_back(std::invoke(function, item));
  return results;
}

auto values_of(const auto& map) {
  return mapped(map, [](const auto& entry) { return entry.second; });
}

/// A copy that lacks the items which pass the test.
auto without(auto list, const auto& test) {
  std::erase_if(list, [&](const auto& item) { return std::invoke(test, item); });
  return list;
}

template <class List, class More = List>
void append(List& list, const More& more) {
  list.insert(list.end(), std::ranges::begin(more), std::ranges::end(more));
}

}  // namespace tpurun
