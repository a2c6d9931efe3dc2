"""OpenQASM: ``writer`` writes version 3, and ``reader`` reads versions 2 and 3."""
