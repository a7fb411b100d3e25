"""Asks a vision model about an image, and prints the reply as it comes. Without a file, it draws a sign to read.

python examples/read_image.py [FILE [QUESTION]]
"""

import sys

from PIL import Image, ImageDraw

import ollama_native as ollama


def sign() -> Image.Image:
    image = Image.new("RGB", (800, 200), "white")
    ImageDraw.Draw(image).text((400, 100), "OPEN", fill="black", anchor="mm", font_size=96)
    return image


image = sys.argv[1] if len(sys.argv) > 1 else sign()
question = sys.argv[2] if len(sys.argv) > 2 else "What does the text in this image say?"
messages = [{"role": "user", "content": question, "images": [image]}]

options = {"temperature": 0, "num_predict": 100}
for chunk in ollama.chat("hf.co/HuggingFaceTB/SmolVLM-256M-Instruct", messages, stream=True, options=options):
    print(chunk.message.content, end="", flush=True)
print()
