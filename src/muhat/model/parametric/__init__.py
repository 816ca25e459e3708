"""Channels of events, or of their histogram, under a density made of shapes."""
