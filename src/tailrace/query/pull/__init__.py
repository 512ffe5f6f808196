"""Pull queries, which answer from what is there now and end."""
