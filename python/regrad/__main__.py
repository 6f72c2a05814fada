"""The `regrad` command, with what only Python's libraries can do."""

import signal
import sys

from . import _native


def main(arguments: list[str]) -> int:
    """Runs the command, and returns its exit status."""
    # The command deals with signals as the native program does.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    return _native.run_command(arguments)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
