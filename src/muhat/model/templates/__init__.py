"""Channels whose samples are templates."""
