// A task's environment variables and the shell that runs its command.
#pragma once

#include <map>

#include "base/text.h"
#include "resolver/plan/plan.h"

namespace tpurun::agent {

class Environment {
 public:
  Environment() = default;
  explicit Environment(const Strings& entries);

  std::string get(const std::string& name) const;
  void set(const std::string& name, std::string value) { values_[name] = std::move(value); }
  void apply(const Variables& variables);
  /// Puts `folder` first in a list such as PATH.
  void prepend(const std::string& name, const std::string& folder);
  Strings entries() const;

  /// Replaces $VAR, ${VAR} and $$, and interprets nothing else.
  std::string expand(std::string_view text) const;
  /// Its full path; empty where there is none.
  std::string find_program(const std::string& name) const;
  Strings arguments_for(const Command& command) const;

 private:
  std::map<std::string, std::string> values_;
};

}  // namespace tpurun::agent
