"""The pennylane plugin."""
