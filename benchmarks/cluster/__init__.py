"""Counts the prompt tokens that a cluster computes with our routing, and with random routing."""
