"""Finds copies among the samples of caches, and the leaks that they make between splits."""
