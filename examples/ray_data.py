"""Embeds or answers each line of a large set of text files, on all the nodes of a Ray cluster.

    pip install 'ollama-native[cluster]' 'ray[data]'
    python examples/ray_data.py hf.co/sentence-transformers/all-MiniLM-L6-v2 texts/ vectors/ --workers 4 --cpus 8

The result is Parquet with the column `text`, and `vector` or `reply`. Both folders must be on storage that every node
shares, such as s3://bucket/texts.
"""

import argparse
from typing import Any

import ray

from ollama_native import Model


class Worker:
    """Ray makes one for each share of the cluster, so the model is loaded once and not for each batch."""

    def __init__(self, name: str, options: dict[str, Any]) -> None:
        self.model = Model(name, **options)

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        texts = batch["text"].tolist()
        if self.model.is_embedding:
            return batch | {"vector": self.model.embed(texts)}
        # A list is batched, and a prefix that its prompts share is read once.
        return batch | {"reply": [reply.text for reply in self.model.generate(texts)]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="hf.co/OWNER/NAME, or a stored model or a file that every node has")
    parser.add_argument("texts", help="a text file or a folder of them")
    parser.add_argument("results", help="a folder")
    parser.add_argument("--workers", type=int, default=1, help="copies of the model; leave a CPU for the files")
    parser.add_argument("--cpus", type=int, default=1, help="for each copy")
    parser.add_argument("--gpus", type=float, default=0, help="for each copy")
    parser.add_argument("--tokens", type=int, default=256, help="the most in a reply")
    flags = parser.parse_args()

    # Ray only counts resources, so the model must be told what it has.
    options = {"num_thread": flags.cpus, "num_gpu": -1 if flags.gpus else 0, "num_predict": flags.tokens}
    ray.data.read_text(flags.texts).repartition(target_num_rows_per_block=1024).map_batches(
        Worker,
        fn_constructor_args=(flags.model, options),
        batch_size=256,
        compute=ray.data.ActorPoolStrategy(size=flags.workers),
        num_cpus=flags.cpus,
        num_gpus=flags.gpus,
    ).write_parquet(flags.results)


if __name__ == "__main__":
    main()
