"""The web console, the JSON routes that it uses, and `/metrics`."""
