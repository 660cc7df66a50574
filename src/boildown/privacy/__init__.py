"""Differential privacy: one noisy release, and a surrogate for the data that is made from it alone."""
