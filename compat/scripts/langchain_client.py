"""Uses `langchain-ollama` and prints what it got, as JSON."""

import asyncio
import json
import os
from typing import Literal

from langchain_ollama import ChatOllama, OllamaEmbeddings, OllamaLLM
from pydantic import BaseModel


class Capital(BaseModel):
    city: Literal["Paris"]


task = json.loads(os.environ["TASK"])
question, settings = task["question"], {"base_url": task["host"], "validate_model_on_init": True}
chat = ChatOllama(model=task["model"], **settings)
embedder = OllamaEmbeddings(model=task["embedder"], **settings)
structured = ChatOllama(model=task["model"], num_predict=20, **settings).with_structured_output(Capital)
reply = chat.invoke(question)
found = {
    "chat": reply.content,
    "usage": [reply.usage_metadata[kind] for kind in ("input_tokens", "output_tokens")],
    "stream": "".join(chunk.content for chunk in chat.stream(question)),
    "async": asyncio.run(chat.ainvoke(question)).content,
    "generate": OllamaLLM(model=task["model"], **settings).invoke(question),
    "json": structured.invoke(question).model_dump(),
    "embed": [len(vector) for vector in [*embedder.embed_documents(["a"]), embedder.embed_query("b")]],
}
print(json.dumps(found))
