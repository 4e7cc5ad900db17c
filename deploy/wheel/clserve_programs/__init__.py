"""The programs of clserve, as CMake installs them.

This is no part of the package `clserve`, so that starting a program imports neither NumPy nor gRPC.
"""

import os
import signal
import sys


def main() -> None:
    """Becomes the program that has the name of the script which pip made."""
    # Python ignores these, and the program would inherit that.
    for number in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(number, signal.SIG_DFL)
    name = os.path.basename(os.path.realpath(sys.argv[0]))
    program = os.path.join(os.path.dirname(__file__), "bin", name)
    os.execv(program, [program, *sys.argv[1:]])
