"""What is built on the engine: importing a topic, and replaying scenarios."""
