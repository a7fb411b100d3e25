"""`doctor`: what this installation computes with, and why a GPU is not in use."""
