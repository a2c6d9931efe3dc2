"""Saved models: a zip of JSON and ``.npy`` arrays that runs no code when it is loaded."""

from qkern.learn.saving.archive import load, save
from qkern.learn.saving.classes import ModelFileError

__all__ = ["ModelFileError", "load", "save"]
