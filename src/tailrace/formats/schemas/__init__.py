"""Messages that name a registered schema: their codecs, their subjects and our own registry."""
