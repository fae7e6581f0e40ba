"""Embeds texts on a Dask cluster with all-MiniLM-L6-v2, which is compiled once and loaded once by
each worker.

    pip install '.[models]'
    python examples/cluster.py [TEXTS.txt]

The cluster here is local. For a real one, give `Client` its scheduler's address, and put the two
files where every worker can read them. The first run downloads about 90 MB from Hugging Face.
"""

import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from distributed import Client, WorkerPlugin, get_worker
from tokenizers import Tokenizer

import relay_lite as relay

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
SAMPLE = [
    f"The {thing} {verb} {when}."
    for thing in ("train", "concert", "market", "lecture")
    for verb in ("starts", "begins", "was cancelled", "is late")
    for when in ("at noon", "on Monday", "again", "this winter")
]


class Embedder(WorkerPlugin):
    """Dask sets one up on each worker, also on those that join later. Its threads share it."""

    name = "embedder"

    def __init__(self, executable: Path, tokenizer: Path) -> None:
        self.files = executable, tokenizer

    def setup(self, worker: Any) -> None:
        relay.set_num_threads(1)  # Dask's threads already fill the cores.
        self.model = relay.load(self.files[0])
        self.tokenizer = Tokenizer.from_file(str(self.files[1]))
        self.tokenizer.enable_padding()  # To the longest of each batch.

    def __call__(self, texts: Sequence[str]) -> Any:
        """A unit vector for each text: the mean of its tokens' last hidden states."""
        encoded = self.tokenizer.encode_batch(list(texts))
        ids = np.array([each.ids for each in encoded])
        mask = np.array([each.attention_mask for each in encoded])
        hidden = self.model(input_ids=ids, attention_mask=mask, token_type_ids=0 * ids)
        total = (hidden.numpy() * mask[..., None]).sum(axis=1)
        return total / np.linalg.norm(total, axis=1, keepdims=True)


def embed(client: Client, embedder: Embedder, texts: Sequence[str], batch: int = 16) -> Any:
    client.register_plugin(embedder)
    batches = [texts[start : start + batch] for start in range(0, len(texts), batch)]
    futures = client.map(lambda some: get_worker().plugins["embedder"](some), batches)
    return np.concatenate(client.gather(futures))


def main(texts: Sequence[str]) -> None:
    from huggingface_hub import hf_hub_download

    mod, params = relay.frontend.from_onnx(hf_hub_download(REPOSITORY, "onnx/model.onnx"))
    tokenizer = Path(hf_hub_download(REPOSITORY, "tokenizer.json"))
    with tempfile.TemporaryDirectory() as folder, Client(dashboard_address=None) as client:
        relay.compile(mod, params).save(executable := Path(folder, "minilm.rlx"))
        vectors = embed(client, Embedder(executable, tokenizer), texts)
        print(
            f"{len(vectors)} vectors of {vectors.shape[1]}, from {len(client.nthreads())} workers"
        )
    print(f"Nearest to {texts[0]!r}:")
    for number in np.argsort(-vectors @ vectors[0])[1:4]:
        print(f"  {vectors[number] @ vectors[0]:.3f}  {texts[number]}")


if __name__ == "__main__":
    main(Path(sys.argv[1]).read_text("utf-8-sig").splitlines() if sys.argv[1:] else SAMPLE)
