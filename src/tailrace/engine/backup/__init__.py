"""Takes a backup of a running node or cluster, and starts one from it."""
