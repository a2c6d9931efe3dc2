"""Writing gates, unitaries and parity rotations in terms of simpler or native gates."""
