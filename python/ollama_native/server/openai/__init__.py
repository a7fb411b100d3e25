"""OpenAI's dialect, and the reranking that others added to it."""
