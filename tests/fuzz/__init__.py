"""Searches for inputs that break our parsers and routes. `python -m tests.fuzz --help` shows the command."""
