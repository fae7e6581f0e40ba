"""What every importer needs, whatever format it reads.

`GraphBuilder` is the entry. It types and folds each node as an importer builds it:

    builder = GraphBuilder.for_inputs([x])
    (y,) = builder.scoped(lambda: [matmul(x, builder.typed(ops.transpose(x)))])
    mod = builder.module(Function([x], y))

The other modules build on it: `extents` computes with sizes that may be dynamic, `containers` has
sequences, optionals and conditionals, `loops` builds loops, and the rest spell out operators that
the IR does not have whole.
"""

from relay_lite.frontend.common.builder import GraphBuilder

__all__ = ["GraphBuilder"]
