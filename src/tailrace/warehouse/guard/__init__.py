"""The SQL guard: an allow-list over ClickHouse's own tree.

chDB lets SQL read and write any file, open connections, run programs and reach Python objects.
A statement runs only if each of its parts is known to do none of that, and what runs is the
checked tree printed again, never the user's text.
"""
