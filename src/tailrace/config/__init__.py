"""Settings, and how they are read from a file, the environment and flags."""

from tailrace.config.sections import Config

__all__ = ["Config"]
