"""Finding the values that no clause of a `match` fits.

The clauses are rows of patterns. Splitting the first column by constructor gives smaller problems,
and one with no rows left describes values that nothing matches (Maranget, 2007).
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from relay_lite.ir.adt import Match, Pattern, PatternConstructor, PatternTuple, PatternWildcard
from relay_lite.ir.module import IRModule

_ANYTHING = PatternWildcard()


def unmatched_cases(match: Match, mod: IRModule | None = None) -> list[Pattern]:
    """Patterns that between them describe every value that `match` misses."""
    return list(missing_cases(match, mod or IRModule()))


def missing_cases(match: Match, mod: IRModule) -> Iterator[Pattern]:
    # Each problem has its rows, their width, and the outlines chosen on the way to it.
    problems: list[tuple[list[tuple[Pattern, ...]], int, tuple[Pattern, ...]]]
    problems = [([(clause.lhs,) for clause in match.clauses], 1, ())]
    while problems:
        rows, width, chosen = problems.pop()
        if not rows:
            yield _assembled(chosen + (_ANYTHING,) * width)
        elif all(any(map(_looks_inside, row)) for row in rows):
            by_tag = defaultdict(list)
            for row in rows:
                by_tag[_tag(row[0])].append(row)
            for outline in reversed(_outlines([row[0] for row in rows], mod)):
                fitting = [
                    (row[0].patterns if _looks_inside(row[0]) else outline.patterns) + row[1:]
                    for tag in {None, _tag(outline)}
                    for row in by_tag[tag]
                ]
                problems.append((fitting, width - 1 + len(outline.patterns), (*chosen, outline)))


def _looks_inside(pattern: Pattern) -> bool:
    return isinstance(pattern, PatternConstructor | PatternTuple)


def _tag(pattern: Pattern) -> int | None:
    return pattern.constructor.tag if isinstance(pattern, PatternConstructor) else None


def _outlines(column: Sequence[Pattern], mod: IRModule) -> Sequence[Pattern]:
    """The cases that a column tells apart, each with wildcards for its fields."""
    match next(filter(_looks_inside, column), None):
        case PatternConstructor(constructor):
            siblings = mod[constructor.belong_to].constructors
            return [PatternConstructor(c, [_ANYTHING] * len(c.inputs)) for c in siblings]
        case PatternTuple(fields):
            return [PatternTuple([_ANYTHING] * len(fields))]
    return [_ANYTHING]


def _assembled(outlines: Sequence[Pattern]) -> Pattern:
    """The pattern whose parts, outer ones first, have these outlines."""
    done: list[Pattern] = []
    for outline in reversed(outlines):
        fields = [done.pop() for _ in outline.patterns]
        if isinstance(outline, PatternConstructor):
            done.append(PatternConstructor(outline.constructor, fields))
        else:
            done.append(PatternTuple(fields) if isinstance(outline, PatternTuple) else outline)
    return done.pop()
