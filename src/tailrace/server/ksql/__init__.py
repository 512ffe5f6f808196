"""ksqlDB's HTTP API, with its request, response and error shapes."""
