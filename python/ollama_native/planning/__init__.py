"""What loading a model will take, found without reading its weights."""
