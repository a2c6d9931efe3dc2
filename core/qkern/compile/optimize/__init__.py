"""Passes that shorten or reorder a circuit without regard to the device's wiring."""
