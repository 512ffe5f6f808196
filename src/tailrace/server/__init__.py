"""The HTTP front ends."""
