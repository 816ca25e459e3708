"""Least squares and custom likelihoods, and the care that users' functions need."""
