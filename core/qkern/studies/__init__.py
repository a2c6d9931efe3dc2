"""The experiments behind ``qkern reproduce``."""
