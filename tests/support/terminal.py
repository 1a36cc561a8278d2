"""A real terminal, with a command in it, for a test to type at."""

import fcntl
import os
import re
import select
import termios
import time

from tests.support.cluster import PATIENCE_S


class Terminal:
    def __init__(self, cluster, *arguments, size=(24, 80), env=None, **options):
        self.keyboard, self.device = os.openpty()
        self.resize(*size)
        self.settings_before = termios.tcgetattr(self.device)
        self._unread = b""
        self.process = cluster.start(
            *arguments,
            **dict.fromkeys(("stdin", "stdout", "stderr"), self.device),
            env={"TERM": "xterm", "SHELL": "/bin/bash"} | (env or {}),
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
            **options,
        )

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.process.kill()
        os.close(self.keyboard)
        os.close(self.device)

    def resize(self, rows, columns):
        termios.tcsetwinsize(self.keyboard, (rows, columns))

    def type(self, keys):
        os.write(self.keyboard, keys.encode())

    def expect(self, pattern):
        """Reads until the pattern appears, and returns its match."""
        deadline = time.monotonic() + PATIENCE_S
        while not (found := re.search(pattern.encode(), self._unread)):
            left_s = max(deadline - time.monotonic(), 0)
            assert select.select([self.keyboard], (), (), left_s)[0], (
                pattern,
                self._unread[-2000:],
            )
            self._unread += os.read(self.keyboard, 65536)
        self._unread = self._unread[found.end() :]
        return found

    def ask(self, command):
        """What a shell's command prints."""
        self.type(f'echo "<""<$({command})>"">"\n')
        return self.expect(r"<<([^<>]*)>>")[1].decode()

    def exit_code(self):
        return self.process.wait(PATIENCE_S)

    @property
    def is_restored(self):
        return termios.tcgetattr(self.device) == self.settings_before
