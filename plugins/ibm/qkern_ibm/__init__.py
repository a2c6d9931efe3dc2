"""The ibm plugin."""
