"""Runs `tailrace replay` without loading the rest of the command line."""

from tailrace.engine.replay import main

main()
