"""Likelihoods other than the binned one: built-in shapes, and calls back into Python."""
