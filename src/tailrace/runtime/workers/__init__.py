"""Worker processes, and the node's hold on them."""
