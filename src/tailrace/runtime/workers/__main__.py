"""The entry point of a worker process. Its argument is its end of a socket pair."""

import sys

from tailrace.runtime.workers.worker import main

main(int(sys.argv[1]))
