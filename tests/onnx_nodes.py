"""Runs the node tests of the onnx package: `python -m tests.onnx_nodes`.

A case passes, is refused by name when it is prepared, or is a fault. With no selection, this also
rewrites the table in docs/onnx.md.
"""

import argparse
import collections
import concurrent.futures
import functools
import hashlib
import multiprocessing
import pickle
import re
import sys
import traceback
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import platformdirs
from onnx import numpy_helper

from relay_lite.errors import UnsupportedError
from relay_lite.frontend.onnx import backend
from relay_lite.frontend.onnx.schemas import full_name, subgraphs
from relay_lite.runtime import dtypes

EXECUTORS = ("compiled", "interpreter")
OUR_TYPES = {onnx.helper.np_dtype_to_tensor_dtype(np.dtype(name)) for name in dtypes.ALL}


class Case(NamedTuple):
    name: str
    serialized: bytes
    inputs: list[Any]
    outputs: list[Any]
    rtol: float
    atol: float

    @property
    def model(self):
        return onnx.ModelProto.FromString(self.serialized)

    @property
    def is_counted(self):
        """Whether its inputs and outputs are all tensors of our dtypes."""
        graph = self.model.graph
        return all(v.type.tensor_type.elem_type in OUR_TYPES for v in (*graph.input, *graph.output))

    @property
    def operators(self):
        found, pending = set(), list(self.model.graph.node)
        while pending:
            found.add(full_name(node := pending.pop()))
            pending += (inner for graph in subgraphs(node) for inner in graph.node)
        return found


def _plain(value):
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    if isinstance(value, list):
        return list(map(_plain, value))
    return None if value is None else np.asarray(value)


@functools.cache
def cases():
    """ONNX takes ten seconds to make them, so they are kept in the user's cache folder."""
    versions = hashlib.sha256(f"{onnx.__version__} {np.__version__}".encode()).hexdigest()[:12]
    path = (
        platformdirs.user_cache_path("relay_lite-tests", ensure_exists=True) / f"nodes-{versions}"
    )
    if not path.exists():
        from onnx.backend.test.case.node import collect_testcases

        with warnings.catch_warnings(action="ignore"):
            made = [
                (c.name, c.model.SerializeToString(), *map(_plain, map(list, c.data_sets[0])))
                + (c.rtol, c.atol)
                for c in collect_testcases(None)
            ]
        unfinished = path.with_suffix(f".{multiprocessing.current_process().pid}")
        unfinished.write_bytes(pickle.dumps(made))
        unfinished.replace(path)
    return {fields[0]: Case(*fields) for fields in sorted(pickle.loads(path.read_bytes()))}


def assert_same(got, wanted, case):
    if wanted is None or isinstance(wanted, list):
        assert type(got) is type(wanted) and len(got or ()) == len(wanted or ()), (got, wanted)
        for pair in zip(got or (), wanted or (), strict=True):
            assert_same(*pair, case)
        return
    assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), (got.dtype, got.shape)
    np.testing.assert_allclose(got, wanted, rtol=case.rtol, atol=case.atol)


def check(case, on, model=None):
    """Gives the refusal, or None if it passes. A fault is raised."""
    try:
        prepared = backend.prepare(model or case.model, interpret=on == "interpreter")
    except UnsupportedError as refusal:
        return str(refusal)
    assert_same(list(prepared.run(case.inputs)), case.outputs, case)
    return None


def _outcome(name, on, opened):
    case = cases()[name]
    model = case.model
    for value in model.graph.input[:1] if opened else ():
        for dim in value.type.tensor_type.shape.dim:
            dim.Clear()
    try:
        refusal = check(case, on, model)
    except Exception as fault:
        place = traceback.extract_tb(fault.__traceback__)[-1]
        where = f"{Path(place.filename).name}:{place.lineno}"
        return "fault", f"{type(fault).__name__} at {where}: {' '.join(str(fault).split())[:300]}"
    return ("passed", "") if refusal is None else ("refused", refusal)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", default="", help="only the cases whose names match this pattern")
    parser.add_argument("--ops", default="", help="only those with one of these operators")
    parser.add_argument("--on", choices=[*EXECUTORS, "both"], default="both")
    parser.add_argument("--open", action="store_true", help="make the first input's shape dynamic")
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    wanted = set(filter(None, options.ops.split(",")))
    names = [
        name
        for name, case in cases().items()
        if re.search(options.k, name) and (not wanted or wanted & case.operators)
    ]
    outcomes = {}
    with concurrent.futures.ProcessPoolExecutor(options.jobs) as pool:
        for on in EXECUTORS if options.on == "both" else [options.on]:
            run = functools.partial(_outcome, on=on, opened=options.open)
            outcomes[on] = {}
            for name, (kind, text) in zip(names, pool.map(run, names, chunksize=4), strict=True):
                outcomes[on][name] = kind, text
                if kind == "fault" or (kind == "refused" and cases()[name].is_counted):
                    print(f"{on}: {kind}: {name}: {text}", flush=True)
    for on, each in outcomes.items():
        for is_counted, label in (True, "tensors of our dtypes"), (False, "other types"):
            kinds = [kind for n, (kind, _) in each.items() if cases()[n].is_counted == is_counted]
            print(f"{on}, {label}: {dict(collections.Counter(kinds))}")
    sys.exit(any(kind == "fault" for each in outcomes.values() for kind, _ in each.values()))


if __name__ == "__main__":
    main()
