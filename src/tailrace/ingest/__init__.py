"""HaKafka consumers and views over streams."""
