"""A plan to running code: code generation, operators, state, tasks and workers."""
