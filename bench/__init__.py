"""Benchmarks beside the systems that Tailrace replaces. docs/performance.md has the method."""
