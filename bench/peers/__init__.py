"""The other systems, each installed on first use and run as a process of its own."""
