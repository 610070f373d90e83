// The PMI-1 library that Open MPI 4 loads through its flux component. It speaks to the agent on PMI_FD.
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "base/pmi_limits.h"

namespace {

constexpr int kSuccess = 0, kFailure = -1, kInvalidKey = 4, kInvalidLength = 8;

using Line = std::array<char, tpurun::pmi::kLineBytes>;

bool initialized = false;

int variable(const char* name) {
  const char* value = std::getenv(name);
  int number = -1;
  // Not strtol, which a new compiler binds to a glibc that the host may not have.
  if (value != nullptr) std::from_chars(value, value + std::strlen(value), number);
  return number;
}

bool say(const char* line) {
  const size_t size = std::strlen(line);
  return send(variable("PMI_FD"), line, size, MSG_NOSIGNAL) == static_cast<ssize_t>(size);
}

/// The answer is left in `answer`, without its line end.
int ask(const char* line, Line& answer) {
  if (!say(line)) return kFailure;
  for (size_t size = 0; size < answer.size();) {
    const ssize_t count = read(variable("PMI_FD"), &answer[size], answer.size() - size);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) break;
    size += static_cast<size_t>(count);
    if (answer[size - 1] != '\n') continue;
    answer[size - 1] = '\0';
    const char* result = std::strstr(answer.data(), " rc=");
    return result == nullptr || result[4] == '0' ? kSuccess : kFailure;
  }
  return kFailure;
}

int ask(const char* line) {
  Line answer;
  return ask(line, answer);
}

int give(int* result, int value) {
  *result = value;
  return value >= 0 ? kSuccess : kFailure;
}

/// Open MPI puts values that fill its buffer to the last byte, and expects them back in one of that size.
int give_text(char* buffer, int size, const char* text) {
  const size_t length = std::strlen(text);
  if (length > static_cast<size_t>(size)) return kInvalidLength;
  std::memcpy(buffer, text, length < static_cast<size_t>(size) ? length + 1 : length);
  return kSuccess;
}

}  // namespace

extern "C" {

int PMI_Init(int* spawned) {
  *spawned = 0;
  initialized = ask("cmd=init pmi_version=1 pmi_subversion=1\n") == kSuccess;
  if (!initialized) std::fputs("Unable to write to PMI_fd\n", stderr);
  return initialized ? kSuccess : kFailure;
}

int PMI_Initialized(int* result) { return give(result, initialized ? 1 : 0); }

int PMI_Finalize() {
  initialized = false;
  return ask("cmd=finalize\n");
}

int PMI_Abort(int code, const char* message) {
  if (message != nullptr && std::strcmp(message, "N/A") != 0) std::fprintf(stderr, "%s\n", message);
  Line line;
  std::snprintf(line.data(), line.size(), "cmd=abort exitcode=%d\n", code);
  return say(line.data()) ? kSuccess : kFailure;
}

int PMI_Barrier() { return ask("cmd=barrier_in\n"); }
int PMI_Get_rank(int* rank) { return give(rank, variable("PMI_RANK")); }
int PMI_Get_size(int* size) { return give(size, variable("PMI_SIZE")); }
int PMI_Get_universe_size(int* size) { return PMI_Get_size(size); }
int PMI_Get_appnum(int* number) { return give(number, 0); }
int PMI_Get_clique_size(int* size) { return give(size, variable("MPI_LOCALNRANKS")); }

int PMI_Get_clique_ranks(int* ranks, int size) {
  if (size < variable("MPI_LOCALNRANKS")) return kInvalidLength;
  const int first = variable("PMI_RANK") - variable("MPI_LOCALRANKID");
  for (int i = 0; i < variable("MPI_LOCALNRANKS"); ++i) ranks[i] = first + i;
  return kSuccess;
}

int PMI_KVS_Get_my_name(char* name, int size) { return give_text(name, size, "tpurun"); }
int PMI_KVS_Get_name_length_max(int* size) { return give(size, tpurun::pmi::kNameBytes); }
int PMI_KVS_Get_key_length_max(int* size) { return give(size, tpurun::pmi::kKeyBytes); }
int PMI_KVS_Get_value_length_max(int* size) { return give(size, tpurun::pmi::kValueBytes); }
int PMI_KVS_Commit(const char* /*name*/) { return kSuccess; }

int PMI_KVS_Put(const char* name, const char* key, const char* value) {
  Line line;
  const int size =
      std::snprintf(line.data(), line.size(), "cmd=put kvsname=%s key=%s value=%s\n", name, key, value);
  return static_cast<size_t>(size) < line.size() ? ask(line.data()) : kInvalidLength;
}

int PMI_KVS_Get(const char* name, const char* key, char* value, int size) {
  Line line;
  Line answer;
  std::snprintf(line.data(), line.size(), "cmd=get kvsname=%s key=%s\n", name, key);
  const char* found = ask(line.data(), answer) == kSuccess ? std::strstr(answer.data(), " value=") : nullptr;
  return found != nullptr ? give_text(value, size, found + std::strlen(" value=")) : kInvalidKey;
}
}
