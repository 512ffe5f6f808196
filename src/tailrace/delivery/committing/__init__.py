"""Who may consume a feed, and how its parts and offsets commit: on one node, or on replicas."""
