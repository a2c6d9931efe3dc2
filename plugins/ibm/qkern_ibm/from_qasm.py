"""OpenQASM programs as IR circuits."""
