"""Answers a question from a few notes: embeddings find candidates, a reranker picks one, and a text model replies.

python examples/retrieval.py "When does the library close on Saturday?"
"""

import sys

from ollama_native import Model

NOTES = [
    "On weekdays the library is open from 9 am until 8 pm.",
    "On Saturday the library closes at 2 pm.",
    "The swimming pool closes at 6 pm on Saturday.",
    "A book may be borrowed for three weeks.",
    "The car park behind the town hall is free on Sunday.",
    "Glass is collected on the first Monday of each month.",
]

question = sys.argv[1] if len(sys.argv) > 1 else "When does the library close on Saturday?"

with Model("hf.co/sentence-transformers/all-MiniLM-L6-v2") as embedder:
    # The vectors have unit length, so their products are cosines.
    similarities = embedder.embed(NOTES) @ embedder.embed(question)
candidates = [NOTES[index] for index in (-similarities).argsort()[:3]]

# A reranker reads the question and a note together, which is slower and more exact.
with Model("hf.co/cross-encoder/ms-marco-MiniLM-L6-v2") as reranker:
    _, best = max(zip(reranker.rerank(question, candidates), candidates, strict=True))
print("Source:", best)

with Model("hf.co/HuggingFaceTB/SmolLM2-135M-Instruct", temperature=0) as model:
    print("Answer:", model.generate(f"{best}\n\n{question}", num_predict=40).text)
