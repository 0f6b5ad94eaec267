"""What `report` and `compare` make of journals. Pure functions of them, with no torch."""
