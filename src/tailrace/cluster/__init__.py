"""What nodes share: the command log, elections, part replication and peers."""
