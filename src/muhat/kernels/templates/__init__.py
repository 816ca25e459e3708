"""The binned likelihood and its derivatives."""
