"""Feature inversion: each picture is changed until models describe it as they do a blend of photos."""
