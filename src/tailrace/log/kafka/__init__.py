"""Topics on Kafka brokers, through librdkafka."""
