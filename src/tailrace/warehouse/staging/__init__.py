"""Lands a block of rows in every table below a source, exactly once.

1. Stage: the block runs through a private copy of the view graph, and becomes parts.
2. Link: the parts are hard-linked into each target's `detached` folder.
3. Commit: the caller records the parts and the source's offsets in one durable write.
4. Attach: the parts become visible. One that is still in `detached` has not landed.
"""
