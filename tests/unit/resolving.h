#pragma once

#include <fmt/core.h>

#include "base/time.h"
#include "resolver/spec/resolve.h"
#include "tests/unit/support.h"

namespace tpurun {

/// Resolves a spec that is written to a folder of its own.
struct Resolving {
  TemporaryFolder folder;
  Request request{.current_folder = folder.path(), .home_folder = "/home/ana"};

  Plan plan(std::string_view spec) {
    Diagnostics diagnostics;
    request.spec_path = folder.write("fit.yaml", spec);
    std::optional<Draft> result = resolve(request, diagnostics);
    REQUIRE_MESSAGE(result, diagnostics.render());
    return must(std::move(result)).plan;
  }

  std::string errors(std::string_view spec) {
    Diagnostics diagnostics;
    request.spec_path = folder.write("fit.yaml", spec);
    CHECK(!resolve(request, diagnostics));
    return replace_all(diagnostics.render(), folder.path() + "/", "");
  }

  /// "ana@a:22*2 b*1"
  std::string hosts(const std::string& spec) {
    Strings parts;
    for (const Host& host : plan("command: x\n" + spec).hosts) {
      const Login& login = host.login;
      parts.push_back(fmt::format("{}{}{}*{}", login.username.empty() ? "" : login.username + "@",
                                  host.address, login.port ? fmt::format(":{}", *login.port) : "",
                                  host.slots.count));
    }
    return join(parts, " ");
  }
};

}  // namespace tpurun
