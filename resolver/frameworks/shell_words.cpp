#include "resolver/frameworks/shell_words.h"

#include <algorithm>
#include <utility>

namespace tpurun {
namespace {

/// Just past the bracket that closes the one at `open`.
size_t past_brackets(std::string_view script, size_t open) {
  int depth = 0;
  for (size_t i = open; i < script.size(); ++i) {
    depth += script[i] == '(' ? 1 : script[i] == ')' ? -1 : 0;
    if (depth == 0) return i + 1;
  }
  return script.size();
}

/// Just past the quote that closes the one with which `text` begins.
size_t past_quotes(std::string_view text) {
  size_t at = 1;
  while (at < text.size() && text[at] != text[0]) at += text[0] == '"' && text[at] == '\\' ? 2U : 1U;
  return at + 1;
}

}  // namespace

std::vector<Strings> simple_commands(std::string_view script) {
  std::vector<Strings> commands(1);
  std::string word;
  const auto end_word = [&] {
    if (!word.empty()) commands.back().push_back(std::exchange(word, {}));
  };
  for (size_t i = 0; i < script.size(); ++i) {
    const char c = script[i];
    const std::string_view rest = script.substr(i);
    if (c == '\\') {
      if (!rest.starts_with("\\\n")) word += rest.substr(1, 1);
      ++i;
    } else if (c == '\'' || c == '"') {
      const size_t close = std::min(rest.find(c, 1), rest.size());
      word += rest.substr(1, close - 1);
      i += close;
    } else if (rest.starts_with("$(")) {
      word += "$()";
      i = past_brackets(script, i + 1) - 1;
    } else if (c == '#' && word.empty()) {
      i += std::min(rest.find('\n'), rest.size()) - 1;
    } else if (contains(";&|()\n", rest.substr(0, 1)) && !word.ends_with('>')) {
      end_word();
      if (!commands.back().empty()) commands.emplace_back();
    } else if (c == ' ' || c == '\t') {
      end_word();
    } else {
      word += c;
    }
  }
  end_word();
  return commands;
}

std::string outline_of(std::string_view script) {
  std::string outline;
  while (outline.size() < script.size()) {
    const std::string_view rest = script.substr(outline.size());
    const auto hide = [&](size_t length, char sign) { outline.append(std::min(length, rest.size()), sign); };
    if (rest.starts_with(kAllArguments)) {
      outline += kAllArguments;
    } else if (rest[0] == '\\') {
      hide(2, rest.starts_with("\\\n") ? ' ' : 'x');
    } else if (rest[0] == '\'' || rest[0] == '"') {
      hide(past_quotes(rest), 'x');
    } else if (rest.starts_with("$(")) {
      hide(past_brackets(rest, 1), 'x');
    } else if (rest[0] == '#' &&
               (outline.empty() || contains(" \t\n;", outline.substr(outline.size() - 1)))) {
      hide(rest.find('\n'), ' ');
    } else {
      outline += rest[0];
    }
  }
  return outline;
}

}  // namespace tpurun
