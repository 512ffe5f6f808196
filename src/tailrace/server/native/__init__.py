"""Tailrace's own API, which takes both dialects. The shell and the console use it."""
