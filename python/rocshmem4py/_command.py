"""The `oxshmem` command, which lives in the extension module."""

import os
import signal
import sys

import _rocshmem4py


def main() -> int | None:
    # Python's own handler would not run until the command had ended.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _rocshmem4py._run_command(sys.argv, os.path.abspath(sys.argv[0]))
