"""How rows and the watermark travel from the tasks of one stage to those of the next."""
