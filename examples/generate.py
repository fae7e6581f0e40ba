"""Continues a text with DistilGPT2, greedily, with a key-value cache.

    pip install '.[bench]'
    python examples/generate.py "PROMPT" [--tokens 32] [--model decoder.onnx]

Without `--model`, the first run downloads about 350 MB from Hugging Face and exports it with
PyTorch. With it, the `models` extra is enough.
"""

import argparse
import itertools
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import relay_lite as relay

REPOSITORY = "distilbert/distilgpt2"
PROMPT = "The best way to learn a new programming language is"
PAST, PRESENT = "past_key_values", "present"


def tokenizer() -> Tokenizer:
    return Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))


def first_feed(session: Any, prompt: Sequence[int]) -> dict[str, Any]:
    """The whole prompt, and a cache of no tokens."""
    ids = np.array([prompt], np.int64)
    cache = {
        each.name: np.zeros((1, each.shape[1], 0, each.shape[3]), np.float32)
        for each in session.get_inputs()
        if each.name.startswith(PAST)
    }
    places = np.arange(len(prompt))[None]
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "position_ids": places, **cache}


def greedy(session: Any, prompt: Sequence[int]) -> Iterator[int]:
    """The likeliest next token, without end. The session may as well be ONNX Runtime's."""
    feed = first_feed(session, prompt)
    cache = [name for name in feed if name.startswith(PAST)]
    outputs = ["logits", *(name.replace(PAST, PRESENT) for name in cache)]
    for place in itertools.count(len(prompt)):
        logits, *present = session.run(outputs, feed)
        yield (token := int(logits[0, -1].argmax()))
        feed = {
            "input_ids": np.array([[token]]),
            "attention_mask": np.ones((1, place + 1), np.int64),
            "position_ids": np.array([[place]]),
            **dict(zip(cache, present, strict=True)),
        }


def exported() -> str:
    """The path of one file that serves both the prompt and the single steps."""
    path = platformdirs.user_cache_path("relay_lite-benchmarks") / "distilgpt2_with_cache.onnx"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as unfinished:
            with warnings.catch_warnings(action="ignore"):  # About PyTorch's own internals.
                _export().save(whole := Path(unfinished, path.name), external_data=False)
            whole.rename(path)
    return str(path)


def _export() -> Any:
    import torch
    import transformers

    class Step(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.network = transformers.GPT2LMHeadModel.from_pretrained(REPOSITORY)

        def forward(self, ids: Any, mask: Any, places: Any, past: list[Any]) -> Any:
            cache = transformers.DynamicCache(zip(past[::2], past[1::2], strict=True))
            logits = self.network(ids, cache, attention_mask=mask, position_ids=places).logits
            return logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))

    step = Step().eval()
    config = step.network.config
    parts = [f"{layer}.{part}" for layer in range(config.n_layer) for part in ("key", "value")]
    # PyTorch would fix a size that is 0 or 1 in the example.
    ids, mask = torch.ones(2, 3, dtype=torch.int64), torch.ones(2, 8, dtype=torch.int64)
    past = [torch.zeros(2, config.n_head, 5, config.n_embd // config.n_head) for _ in parts]
    new, old = {0: "batch", 1: "tokens"}, {0: "batch", 2: "past"}
    return torch.onnx.export(
        step,
        (ids, mask, ids.clone(), past),
        input_names=["input_ids", "attention_mask", "position_ids"]
        + [f"{PAST}.{part}" for part in parts],
        output_names=["logits"] + [f"{PRESENT}.{part}" for part in parts],
        dynamic_shapes=(new, {0: "batch", 1: "total"}, new, [old] * len(parts)),
        verbose=False,
    )


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("prompt", nargs="?", default=PROMPT)
    parser.add_argument("--tokens", type=int, default=32, help="how many to add, at most")
    parser.add_argument("--model", help="a GPT-2 decoder with the same inputs and outputs")
    options = parser.parse_args(arguments)
    words, stream = tokenizer(), DecodeStream()  # A character may be spread over several tokens.
    end = words.token_to_id("<|endoftext|>")
    session = relay.InferenceSession(options.model or exported())
    print(options.prompt, end="", flush=True)
    tokens = greedy(session, words.encode(options.prompt).ids or [end])
    for token in itertools.islice(tokens, options.tokens):
        if token == end:
            break
        print(stream.step(words, token) or "", end="", flush=True)
    print()


if __name__ == "__main__":
    main()
