"""The process entry point."""

import signal
import sys


def main() -> int:
    # Ctrl-C then ends the process without a traceback, also during the slow import below.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    from . import command

    return command.main()


if __name__ == "__main__":
    sys.exit(main())
