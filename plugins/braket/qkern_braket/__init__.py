"""The braket plugin."""
