"""Real devices on IBM Quantum Platform."""
