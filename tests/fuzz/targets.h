// What libFuzzer feeds. Each target may refuse its input, but must not crash, hang or break its own rule.
#pragma once

#include <cstdlib>
#include <string_view>

namespace tpurun::fuzz {

inline void require(bool holds) {
  if (!holds) std::abort();
}

void spec(std::string_view input);
void ranges(std::string_view input);
void hostfile(std::string_view input);
void frames(std::string_view input);
void reports(std::string_view input);
void pmi(std::string_view input);
void peer_link(std::string_view input);
void peer_messages(std::string_view input);
void patterns(std::string_view input);
void tools_output(std::string_view input);
void records(std::string_view input);
void event_log(std::string_view input);
void cluster(std::string_view input);
void saves(std::string_view input);
void replies(std::string_view input);
void scripts(std::string_view input);

}  // namespace tpurun::fuzz
