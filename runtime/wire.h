// How a worker speaks to its agent: one datagram of text for each message, sent to the abstract Unix
// socket that TPURUN_CONTROL names. The kernel tells the agent which process sent it.
//
//   heartbeat [STEP]
//   done [caller]             its work is complete, or that of its parent; it waits for an empty datagram
//   sigterm SENDER            it has a handler for SIGTERM, and has been sent one
//   start FD INODE            a Python has started: its socket for stack dumps, and its stdout's pipe
//   console PATH              its stdout or stderr is redirected into this file
//   ended CODE FLAGS TEXT     its main program has ended; flag c for a crash, p for stdout in a pipeline,
//                             r for an exception that only relays a child's failure. With 0 and p, it
//                             waits for an empty datagram
//   child PID RANK STATUS     it is a launcher, and one of its ranks has failed; minus N is the signal N
//   exec                      it is about to become another program
//   held untimed|timed TEXT   what keeps it in its shutdown
//   torch | mesh              it has imported PyTorch, or PyTorch/XLA
//   member RANK FD MICROSECONDS    it has joined PyTorch's world; FD leads to its recorder's server, or is -1
//   group NAME SIZE           it is a member of this process group
//   failing                   such a member is about to fail; it waits for an empty datagram
//   capturing | captured      a CUDA graph, during which the recorder must not be read; the first waits too
//   entered | left            a framework's rendezvous
//   meshing | meshed          a rendezvous of PyTorch/XLA's mesh
//   task | rest returned|raised|new    a process of a pool has begun a task, or has none
//   pool awaited|unawaited ERROR NUL TRACEBACK    a task of its pool has raised; `pool` alone takes it back
//   deaf | hearing            JAX's exit barrier, in which SIGTERM has no effect
//   backend PLATFORM INDEX    JAX has chosen its platform, and knows its process index
//   saved PATH                torch.save has written this
//   stump SIZE DATE PATH      torch.save has raised, and has left this
//   abandoned | appended PATH    a daemon thread has it open at the exit, for writing or for appending
//   saving | whole RANK WORLD TIME    a library's call that writes a whole save has begun, or has returned
//   stepped                   PyTorch has made its first backward pass
//   warmth TEXT               it was a standby, and says how it has started
//   absent PATH               it needs this file of the checkpoint; it waits for an empty datagram
//   orbax PATH                Orbax saves there in a way that needs a disk which all hosts share
//
// Messages begin with a NUL byte. Datagrams without one are pieces of a stack dump.
//
// What needs an answer goes to tpurun itself, as lists of fields on a stream socket, a "line", whose name has
// kLineSuffix added. An answer is `ok ...` or `error TEXT`.
//
//   put KEY VALUE | get KEY | barrier
//   join NAME RANK SIZE JOB_RANKS CONTACT    gives LABEL HOST ADDRESS CONTACT of each member
//
// The line of a join stays open for as long as its member lives, and carries these without an answer:
//
//   wait LANE NUMBER CALL AWAITED UNCONNECTED    a call has been blocked for a while
//   resume LANE                                  it no longer is
//   waited MILLISECONDS TIMES                    in collectives, so far
//   fail TEXT | leave COLLECTIVES_MADE
//   error TEXT | gone RANK                       from tpurun: the group has failed, or a member has gone
#pragma once

#include <cstddef>

namespace tpurun::wire {

inline constexpr const char* kControlVariable = "TPURUN_CONTROL";

inline constexpr const char* kLineSuffix = "/line";
inline constexpr const char* kWorld = "world";
inline constexpr const char* kCollectiveLane = "collective";
inline constexpr size_t kLongestKey = 1024, kLargestValue = size_t{1} << 20;

// Real-time signals, which programs seldom use. runtime/python/_tpurun_hook.py has the same numbers.
inline constexpr int kDumpStacks = 57;
inline constexpr int kTellHolder = 58;
inline constexpr int kLetGo = 59;

}  // namespace tpurun::wire
