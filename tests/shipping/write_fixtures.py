"""Writes the files of format 2 that every later release must open: `make fixtures`.

Once a release has shipped them, they are never to be written again.
"""

import gzip
import pickle
from pathlib import Path

import relay_lite as relay
from tests.shipping.programs import language, two_layers

if __name__ == "__main__":
    (folder := Path(__file__).parent / "version_2").mkdir(exist_ok=True)
    relay.compile(two_layers()).save(folder / "graph.rlx")
    for mode in ("compiled", "bytecode"):
        relay.compile(language(), exec_mode=mode).save(folder / f"{mode}.rlx")
    data = pickle.dumps(relay.compile(-relay.var("x", shape=("n",))), protocol=4)
    (folder / "executable.pickle.gz").write_bytes(gzip.compress(data, mtime=0))
