"""Keeps the replicas of a table equal.

Each table has a topic, whose order is the order of its writes. A block of parts is committed there
by a transaction, and every replica attaches it from there, the writer too. A statement that changes
the table travels in the command log, and a barrier in the topic fixes its place among the blocks.
A replica that cannot follow the topic copies a snapshot from another.
"""
