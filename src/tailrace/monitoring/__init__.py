"""What operators look at: statuses, metrics, the pipeline, dead letters and the query log."""
