"""Each command is a function, listed in `cli/contents.py`, that imports what it needs itself."""
