"""What a node's operators look at: the pipeline with its live figures, and dead letters."""
