"""Mathematics as free functions and small modules."""
