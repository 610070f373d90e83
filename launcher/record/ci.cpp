#include "launcher/record/report.h"

#include <fmt/core.h>

#include "launcher/record/json.h"

namespace tpurun {
namespace {

/// XML has no way to hold control characters, or bytes that are not UTF-8.
std::string xml(const std::string& text) {
  std::string valid = Json::parse(dump(Json(text)));
  for (const char* no_character : {"\xEF\xBF\xBE", "\xEF\xBF\xBF"})
    valid = replace_all(valid, no_character, "?");
  std::string escaped;
  for (const char c : valid) {
    if (contains("&<>\"\n\t", {&c, 1})) {
      escaped += fmt::format("&#{};", static_cast<int>(c));
    } else {
      escaped += static_cast<unsigned char>(c) < ' ' ? '?' : c;
    }
  }
  return escaped;
}

std::string full_text(const Finding& finding) {
  Strings lines{finding.message};
  for (const Strings* more : {&finding.evidence, &finding.notes})
    lines.insert(lines.end(), more->begin(), more->end());
  if (!finding.hint.empty()) lines.push_back("hint: " + finding.hint);
  return join(lines, "\n");
}

std::string annotation(const char* level, const std::string& title, const Finding& finding) {
  const auto escape = [](std::string text) {
    return replace_all(replace_all(replace_all(std::move(text), "%", "%25"), "\r", "%0D"), "\n", "%0A");
  };
  return fmt::format("::{} title={}::{}\n", level,
                     replace_all(replace_all(escape(title), ":", "%3A"), ",", "%2C"),
                     escape(full_text(finding)));
}

}  // namespace

std::string junit_xml(const RunFacts& run, const Ending& ending) {
  const Summary& summary = ending.summary;
  const std::optional<Finding>& cause = ending.verdict.cause();
  const std::string suite = xml(run.name);
  const std::string failure =
      cause ? fmt::format(R"(<failure type="{}" message="{}">{}</failure>)", problem_name(cause->kind),
                          xml(cause->message), xml(full_text(*cause)))
            : "";
  std::string cases = fmt::format("    <testcase classname=\"{}\" name=\"job\" time=\"{}\">{}</testcase>\n",
                                  suite, seconds(run.length), failure);
  int failures = cause ? 1 : 0;
  int skipped = 0;
  for (const RankSummary& rank : summary.ranks) {
    // Only the cause fails, so that the echoes do not bury it.
    const bool blamed = cause && cause->rank == rank.rank;
    const bool cut_short = !blamed && cause && rank.state != RankState::succeeded;
    failures += blamed ? 1 : 0;
    skipped += cut_short ? 1 : 0;
    cases += fmt::format("    <testcase classname=\"{}\" name=\"rank {} on {}\">{}</testcase>\n", suite,
                         number(rank.rank), xml(rank.host),
                         blamed      ? failure
                         : cut_short ? R"(<skipped message="it did not get to finish"/>)"
                                     : "");
  }
  return fmt::format(
      "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n"
      "  <testsuite name=\"{}\" tests=\"{}\" failures=\"{}\" errors=\"0\" skipped=\"{}\" time=\"{}\">\n{}  "
      "</testsuite>\n</testsuites>\n",
      suite, summary.ranks.size() + 1, failures, skipped, seconds(run.length), cases);
}

std::string github_annotations(const RunFacts& run, const Ending& ending) {
  std::string text;
  for (const Finding& warning : ending.summary.warnings)
    text += annotation("warning", "tpurun " + run.name, warning);
  if (const auto& cause = ending.verdict.cause())
    text += annotation("error", fmt::format("tpurun {} {}", run.name, outcome_name(ending.verdict.outcome())),
                       *cause);
  return text;
}

}  // namespace tpurun
