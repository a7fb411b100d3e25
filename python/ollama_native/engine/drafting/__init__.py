"""Guesses at a reply's next tokens, which one step then checks together. A wrong guess costs time and nothing else."""
