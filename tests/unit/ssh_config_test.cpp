#include "launcher/transport/ssh_settings.h"
#include "tests/unit/support.h"

namespace tpurun {
namespace {

SshConfigScan scan(const TemporaryFolder& folder, std::string_view text) {
  SshConfigScan result;
  result.add_file(folder.write("config", text), folder.path(), "/nowhere");
  return result;
}

}  // namespace

TEST_CASE("a distribution's stock configuration affects no host") {
  const TemporaryFolder folder;
  const auto stock = scan(folder,
                          "Include conf.d/*.conf\nHost *\n#  Port 22\n  SendEnv LANG LC_*\n  HashKnownHosts "
                          "yes\n  GSSAPIAuthentication yes\n");
  CHECK(stock.signature("a").empty());
  CHECK(stock.hashes_known_hosts());
}

TEST_CASE("hosts share an answer only when the same settings apply") {
  const TemporaryFolder folder;
  folder.write("conf.d/more.conf", "Host far\n  Port 2\n");
  const auto config =
      scan(folder, "Include conf.d/*.conf\nHost gpu* !gpu9\n  User=bo\nHost n?\n  HostName %h.lab\n");
  CHECK(config.signature("other").empty());
  CHECK(config.signature("gpu9").empty());
  CHECK(!config.signature("far").empty());
  CHECK(!config.signature("gpu1").empty());
  CHECK(config.signature("gpu1") == config.signature("gpu2"));
  CHECK(config.signature("n1") != config.signature("n2"));

  const auto conditional = scan(folder, "Match exec \"test %h = a\"\n  Port 2\n");
  CHECK(conditional.signature("a") != conditional.signature("b"));
}

}  // namespace tpurun
