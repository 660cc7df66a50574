"""The one network trainer, and what feeds it."""
