"""Packet captures, and the tables that label them."""
