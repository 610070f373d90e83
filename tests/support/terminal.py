"""A program on a terminal of its own."""

import fcntl
import os
import pty
import select
import struct
import termios

from support.waiting import wait_until


class Terminal:
    def __init__(self, bed, *arguments, columns=80):
        self._ours, self._theirs = pty.openpty()
        fcntl.ioctl(self._theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
        streams = dict.fromkeys(["stdin", "stdout", "stderr"], self._theirs)
        self.run = bed.start(
            *arguments,
            **streams,
            env={"TERM": "xterm", "NO_COLOR": "1"},
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        self._shown = b""

    @property
    def shown(self):
        while select.select([self._ours], [], [], 0)[0]:
            self._shown += os.read(self._ours, 65536)
        return self._shown.decode(errors="replace").replace("\r\n", "\n")

    def wait_for(self, text, count=1):
        wait_until(lambda: self.shown.count(text) >= count, lambda: f"{text!r} in {self.shown!r}")
        return self

    def type(self, keys):
        os.write(self._ours, keys.encode())
        return self

    def echoes(self):
        return bool(termios.tcgetattr(self._theirs)[3] & termios.ECHO)
