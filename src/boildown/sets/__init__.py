"""A distilled set: in memory, in its file and exported."""
