"""Pseudo-experiments: seeds, blocks, executors and storage."""
