"""Reading and writing users' files: tables and saved models."""
