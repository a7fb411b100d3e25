"""Perplexity with our kernels against upstream's, for each weight type: `python -m benchmarks.perplexity`.

Files
    Every matrix of a file has the type that is being tested, the embedding and output matrix included. The 256-weight
    blocks of the K and IQ4_XS types do not fit SmolLM2-135M's width of 576, so those use GPT-2. The files are
    made once and kept under `build/perplexity/`, about 1.5 GB in all.

Text
    The prose of Python's language reference (`benchmarks/corpus.py`), in windows of 512 tokens that each start with
    an empty cache. Every token but a window's first is scored, so the figures are higher than `llama-perplexity`'s,
    which scores only second halves.

Comparison
    Each side runs in a process of its own, upstream's with `OLLAMA_NATIVE_KERNELS=off`, on the same tokens. The
    difference of the two losses is taken token by token, which cancels the text's own variation. Its standard error
    comes from the means of runs of 32 tokens, since neighbours are not independent. The exit status is 1 if ours is
    more than 0.5% higher for any type.

    Upstream rounds activations too, so a third run gives it the same weights as F32, which leaves them unrounded.
"""
