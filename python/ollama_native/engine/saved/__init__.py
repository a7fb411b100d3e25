"""Prompts that outlive the process. Their cells go to a disk and come back in blocks, between the engine's steps."""
