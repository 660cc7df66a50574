"""Networks split into a feature body and a linear head."""
