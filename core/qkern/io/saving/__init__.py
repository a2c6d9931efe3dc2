"""Saved models: a zip of JSON and ``.npy`` arrays that runs no code when it is loaded."""

from qkern.io.saving.archive import load, save
from qkern.io.saving.classes import ModelFileError

__all__ = ["ModelFileError", "load", "save"]
