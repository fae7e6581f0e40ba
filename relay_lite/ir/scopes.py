"""Where and when each node of a program runs.

A node that is reachable along several paths runs once. It belongs to the innermost block that holds
all its uses, and runs there when first needed. The interpreter, the printer and the passes all
take that order from here.
"""

import functools
from collections.abc import Iterator

from relay_lite._visible import visible
from relay_lite.errors import TypeCheckError
from relay_lite.ir.adt import Match
from relay_lite.ir.analysis import ATOMS, binders, nodes
from relay_lite.ir.expr import Expr, Function, If, Let, Var
from relay_lite.ir.span import located

_OPENING = (Function, Let, If, Match)


class Block:
    """A function's body, a branch, a clause, or the value or the body of a `let`."""

    __slots__ = ("_jump", "_region", "depth", "parent", "result", "steps")

    def __init__(self, result: Expr, parent: "Block | None", is_let: bool = False) -> None:
        self.result = result
        self.steps: list[Expr] = []
        self.depth: int = parent.depth + 1 if parent else 0
        # No block leads to itself, since a cycle would keep the program's weights.
        self._region = parent.region if parent and is_let else None
        if parent:
            self.parent: Block = parent
            """The top block has none."""
            # Skew-binary jump pointers reach any ancestor in logarithmic time, which keeps a long
            # chain of lets from costing quadratic time.
            self._jump: Block = parent
            if parent.depth and (near := parent._jump).depth:
                if parent.depth - near.depth == near.depth - near._jump.depth:
                    self._jump = near._jump

    @property
    def region(self) -> "Block":
        """The outermost block that runs exactly when this one does."""
        return self._region or self

    def _ancestor_at(self, depth: int) -> "Block":
        block = self
        while block.depth > depth:
            block = block._jump if block._jump.depth >= depth else block.parent
        return block

    def holds(self, other: "Block") -> bool:
        return other._ancestor_at(self.depth) is self

    def common_ancestor(self, other: "Block") -> "Block":
        a, b = self._ancestor_at(other.depth), other._ancestor_at(self.depth)
        while a is not b:
            a, b = (a.parent, b.parent) if a._jump is b._jump else (a._jump, b._jump)
        return a


def operands(node: Expr) -> tuple[Expr, ...]:
    """The children that are evaluated before `node`, rather than in a block of its own."""
    match node:
        case Function() | Let():
            return ()
        case If():
            return (node.cond,)
        case Match():
            return (node.data,)
    return node.children()


def only_names(let: Let) -> bool:
    """Whether a typed `let` is `let %x = e; %x`. A call there can be a tail call."""
    is_bare = let.body is let.var and not isinstance(let.value, Function)
    return is_bare and let.var.checked_type == let.value.checked_type


def _open_blocks(node: Expr, home: Block) -> tuple[Block, ...]:
    match node:
        case Function():
            return (Block(node.body, home),)
        case Let():
            value = Block(node.value, home, is_let=True)
            return value, Block(node.body, value, is_let=True)
        case If():
            return Block(node.true_branch, home), Block(node.false_branch, home)
        case Match():
            return tuple(Block(clause.rhs, home) for clause in node.clauses)
    return ()


class Scopes:
    """The blocks of one expression."""

    def __init__(self, root: Expr) -> None:
        self.top = Block(root, None)
        self.home: dict[Expr, Block] = {root: self.top}
        """The block in which each node runs."""
        self.blocks: dict[Expr, tuple[Block, ...]] = {}
        """The blocks that each function, `let`, `if` and `match` opens."""

        self.nodes = list(nodes(root))
        """All of them, atoms too, in evaluation order."""
        self._variable_reads: list[tuple[Var, Block, Expr]] = []

        order = [node for node in self.nodes if not isinstance(node, ATOMS)]
        for node in reversed(order):
            home = self.home[node]
            if isinstance(node, _OPENING):
                if blocks := _open_blocks(node, home):  # A match may have no clauses.
                    self.blocks[node] = blocks
                for used, block in self.uses_by(node):
                    self._place((used,), block, node)
            else:
                self._place(node.children(), home, node)
        for node in order:
            self.home[node].steps.append(node)

    def _place(self, values: tuple[Expr, ...], block: Block, reader: Expr) -> None:
        """Notes that `reader` reads these values in `block`."""
        for value in values:
            if isinstance(value, Var):
                self._variable_reads.append((value, block, reader))
            elif not isinstance(value, ATOMS):
                if (home := self.home.setdefault(value, block)) is not block:
                    self.home[value] = home.common_ancestor(block)

    def free_vars(self) -> list[Var]:
        """The variables that nothing binds, in order of first appearance."""
        bound = {var for node in self.blocks for var in binders(node)}
        return [node for node in self.nodes if isinstance(node, Var) and node not in bound]

    def check(self) -> None:
        """Raises if a variable is bound twice, or is used outside the node that binds it."""
        visible_in: dict[Var, tuple[Block, ...]] = {}
        for node, blocks in self.blocks.items():
            for var, where in self._bindings(node, blocks):
                if var in visible_in:
                    problem = f"%{visible(var.name_hint)} is bound twice"
                    raise TypeCheckError(located(problem, node.span))
                visible_in[var] = where
        for var, block, reader in self._variable_reads:
            if (where := visible_in.get(var, ())) and not where[0].holds(block):
                if not any(scope.holds(block) for scope in where[1:]):
                    problem = f"%{visible(var.name_hint)} is used outside its scope"
                    raise TypeCheckError(located(problem, reader.span))

    def _bindings(
        self, node: Expr, blocks: tuple[Block, ...]
    ) -> list[tuple[Var, tuple[Block, ...]]]:
        """The variables that `node` binds, each with the blocks that see it."""
        if isinstance(node, Let):
            is_recursive = isinstance(node.value, Function) and self.home[node.value] is blocks[0]
            return [
                (node.var, blocks[1:] + self.blocks[node.value] if is_recursive else blocks[1:])
            ]
        if isinstance(node, Match):
            pairs = zip(node.clauses, blocks, strict=True)
            return [(var, (block,)) for clause, block in pairs for var in clause.lhs.variables()]
        return [(var, blocks) for var in binders(node)]

    def uses_by(self, node: Expr) -> Iterator[tuple[Expr, Block]]:
        """The values that `node` reads, each with the block in which it is read."""
        for operand in operands(node):
            yield operand, self.home[node]
        for block in self.blocks.get(node, ()):
            yield block.result, block

    @functools.cached_property
    def captures(self) -> dict[Expr, set[Expr]]:
        """For each function, the variables and nodes from outside it that it uses."""
        within: dict[Block, Expr | None] = {self.top: None}
        owner: dict[Expr, Expr | None] = {}
        for node, blocks in self.blocks.items():  # Outer ones come first.
            function = node if isinstance(node, Function) else within[self.home[node]]
            within.update(dict.fromkeys(blocks, function))
            owner.update(dict.fromkeys(binders(node), function))
        owner.update((node, within[home]) for node, home in self.home.items())
        found: dict[Expr, set[Expr]] = {n: set() for n in self.blocks if isinstance(n, Function)}
        for node in self.home:
            for used, block in self.uses_by(node):
                function = within[block] if used in owner else None
                while function and function is not owner[used] and used not in found[function]:
                    found[function].add(used)
                    function = within[self.home[function]]
        return found

    @functools.cached_property
    def tails(self) -> set[Expr]:
        """The nodes after which their function has nothing left to do."""
        found: set[Expr] = set()
        for node, blocks in self.blocks.items():  # Outer ones come first.
            if isinstance(node, Function) or node in found:
                last_blocks = blocks
                if isinstance(node, Let):
                    last_blocks = blocks[:1] if only_names(node) else blocks[1:]
                found.update(b.result for b in last_blocks if self.home.get(b.result) is b)
        return found

    @functools.cached_property
    def last_reads(self) -> dict[Expr, list[Expr]]:
        """For a step, the values that nothing reads after it. Only those of its own block count."""
        last_reader: dict[Expr, Expr] = {}
        read_elsewhere = {block.result for blocks in self.blocks.values() for block in blocks}
        for block in set(self.home.values()):
            for step in block.steps:
                for operand in operands(step):
                    if self.home.get(operand) is block:
                        last_reader[operand] = step
                    else:
                        read_elsewhere.add(operand)
        result: dict[Expr, list[Expr]] = {}
        for value, step in last_reader.items():
            if value not in read_elsewhere:
                result.setdefault(step, []).append(value)
        return result


def well_formed(expr: Expr) -> bool:
    """Whether no variable is bound twice or used outside the node that binds it."""
    try:
        Scopes(expr).check()
    except TypeCheckError:
        return False
    return True
