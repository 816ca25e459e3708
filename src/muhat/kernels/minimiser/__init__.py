"""The descent and the search for other minima, for any model."""
