"""Differential privacy: one noisy release, and a stand-in for the data that is made from it alone."""
