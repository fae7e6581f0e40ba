"""Ranks sentences by how close in meaning they are to a query, with all-MiniLM-L6-v2.

    pip install '.[models]'
    python examples/similarity.py "QUERY" "SENTENCE" "SENTENCE" ...

The first run downloads the model and its tokenizer, about 90 MB, from Hugging Face.
"""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import relay_lite as relay

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
SAMPLE = [
    "How do I make my program run faster?",
    "The bakery on the corner opens at six.",
    "Profile the code first, then optimise the slowest loop.",
    "She ran the marathon in under four hours.",
    "A compiler translates source code into machine instructions.",
    "Heavy rain is expected along the coast tomorrow.",
]


def embed(sentences: Sequence[str]) -> Any:
    """A unit vector for each sentence: the mean of its tokens' last hidden states."""
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    encoded = tokenizer.encode_batch(list(sentences))  # Its settings pad each to 128 tokens.
    mask = np.array([each.attention_mask for each in encoded])
    inputs = {
        "input_ids": np.array([each.ids for each in encoded]),
        "token_type_ids": np.array([each.type_ids for each in encoded]),
        "attention_mask": mask,
    }
    path = hf_hub_download(REPOSITORY, "onnx/model.onnx")
    mod, params = relay.frontend.from_onnx(path, shape={"input_ids": mask.shape})
    hidden = relay.compile(mod, params)(**inputs).numpy()
    total = (hidden * mask[..., None]).sum(axis=1)
    return total / np.linalg.norm(total, axis=1, keepdims=True)


def rank(query: str, sentences: Sequence[str]) -> list[tuple[float, str]]:
    """Each sentence after its cosine similarity to the query, closest first."""
    vectors = embed([query, *sentences])
    return sorted(zip((vectors[1:] @ vectors[0]).tolist(), sentences, strict=True), reverse=True)


if __name__ == "__main__":
    query, *sentences = sys.argv[1:] or SAMPLE
    print(query)
    for score, sentence in rank(query, sentences or SAMPLE[1:]):
        print(f"  {score:6.3f}  {sentence}")
