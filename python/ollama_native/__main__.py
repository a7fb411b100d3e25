"""`python -m ollama_native` is the `ollama-native` command."""

from ollama_native.cli import main

if __name__ == "__main__":
    main()
