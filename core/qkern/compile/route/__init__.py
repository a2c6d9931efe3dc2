"""Fitting a circuit to a device's wiring: routing, placement and packing."""
