"""Topics in a SQLite file, shared by the processes of one node."""
