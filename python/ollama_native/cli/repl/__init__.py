"""The chat that `run` opens on a terminal."""
