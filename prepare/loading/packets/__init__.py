"""Batches of packets' fragments."""
