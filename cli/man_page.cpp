#include "cli/generated.h"

#include <fmt/format.h>

namespace tpurun {
namespace {

constexpr const char* kPage = R"roff(.TH TPURUN 1 "" "tpurun {version}"
.SH NAME
tpurun \- launch and supervise a training job on many hosts
.SH SYNOPSIS
.B tpurun
[\fICOMMAND\fR] [\fISPEC\fR] [\fIFLAGS\fR] [\fB\-\-\fR \fIPROGRAM\fR ...]
.SH DESCRIPTION
{description}
The default command is \fBrun\fR.
What follows \fB\-\-\fR replaces the spec's command: one word is a shell string, several are a list.
.SH COMMANDS
{commands}.SH EXIT STATUS
A failed job gives the status of the worker that failed first, or 128 plus its signal. Otherwise:
.IP 0
The job has finished.
.IP 1
A rank left early, or an output is missing.
.IP 2
Wrong usage or spec; nothing was started.
.IP 75
A host was lost or preempted.
.IP 124
The job stalled or timed out.
.IP 125
It could not start.
.IP "129, 130, 143"
tpurun was hung up on, interrupted or terminated.
.SH FILES
.IP $XDG_STATE_HOME/tpurun/runs/
Each run's logs, event log and report.
.IP ~/.cache/tpurun/
The agent, on each host.
.SH SEE ALSO
\fBtpurun init\fR writes a first spec, and \fBtpurun schema\fR lists its keys.
The manual is installed in \fIshare/doc/tpurun\fR.
)roff";

std::string escaped(const std::string& text) {
  return "\\&" + replace_all(replace_all(text, "\\", "\\e"), "-", "\\-");
}

}  // namespace

std::string man_page(const std::string& description, const std::vector<CommandWords>& commands) {
  std::string sections;
  for (const CommandWords& command : commands) {
    sections += fmt::format(".SS {}\n{}.\n", command.name, escaped(command.help));
    for (const auto& [usage, help] : command.options)
      sections += fmt::format(".TP\n\\fB{}\\fR\n{}\n", escaped(usage), escaped(help));
  }
  return fmt::format(fmt::runtime(kPage), fmt::arg("version", TPURUN_VERSION),
                     fmt::arg("description", escaped(description)), fmt::arg("commands", sections));
}

}  // namespace tpurun
