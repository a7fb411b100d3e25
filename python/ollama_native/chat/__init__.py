"""The text side of a model: from messages to the prompt that it reads."""
