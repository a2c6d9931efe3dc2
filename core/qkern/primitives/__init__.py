"""What can be measured of a circuit on any back end: counts, expectations and overlaps."""
