"""The steps of a running query, one a file. They see records and state, and nothing else."""
