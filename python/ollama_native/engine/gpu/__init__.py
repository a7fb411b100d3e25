"""What the engine does otherwise when a GPU computes. The constants are estimates for a model of about 8B."""
