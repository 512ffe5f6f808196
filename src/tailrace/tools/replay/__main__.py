"""Runs `tailrace replay` without loading the rest of the command line."""

from tailrace.tools.replay import main

main()
