"""Where schemas are kept: a Schema Registry, the node's own topics, or memory."""
