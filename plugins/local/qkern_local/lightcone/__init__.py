"""Exact expectation values of wide circuits, each from the light cone of its observable."""

from qkern_local.lightcone.engine import LightConeEngine

__all__ = ["LightConeEngine"]
