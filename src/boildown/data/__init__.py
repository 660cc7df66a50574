"""Readers for labelled images, and the memory-mapped cache that they fill."""
