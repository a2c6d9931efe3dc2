"""Reading DATA: files as people save them, and the built-in sets. All that is left out or assumed is reported."""
