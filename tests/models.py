"""The names of the real test models, and a prompt whose continuation is known."""

from pathlib import Path

ROOT = Path(__file__).parent.parent
STORE = ROOT / "build" / "test-store"

TEXT_MODEL = "hf.co/HuggingFaceTB/SmolLM2-135M-Instruct"
EMBEDDING_MODEL = "hf.co/sentence-transformers/all-MiniLM-L6-v2"

COUNT = "1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12,"
"""Sent raw at temperature 0, the text model continues this with ` 13, 14, 15, 16,`."""
