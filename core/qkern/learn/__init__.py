"""Estimators, transformers, diagnostics and saved models."""
