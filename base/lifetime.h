#pragma once

#include <utility>

namespace tpurun {

/// A base for objects that handlers or threads point to, and that must therefore not be copied or moved.
class Pinned {
 public:
  Pinned() = default;
  Pinned(const Pinned&) = delete;
  Pinned& operator=(const Pinned&) = delete;
};

/// Calls the function when its scope ends, however that does.
template <class Function>
class AtScopeEnd : Pinned {
 public:
  explicit AtScopeEnd(Function function) : function_(std::move(function)) {}
  ~AtScopeEnd() { function_(); }

 private:
  Function function_;
};

}  // namespace tpurun
