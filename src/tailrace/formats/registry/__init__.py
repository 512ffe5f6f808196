"""Where schemas are kept: the interface, a Schema Registry's client, and memory."""
