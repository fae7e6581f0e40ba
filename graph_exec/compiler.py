"""From a module to an image for the graph executor, and the record of how that was done."""

from collections.abc import Iterable

from relay_lite.errors import InternalError, TypeCheckError
from relay_lite.graph_exec.executable.compiled import GraphImage
from relay_lite.graph_exec.executable.source import ModuleSource
from relay_lite.graph_exec.graph_compilation import GraphCompilation, generator_for
from relay_lite.graph_exec.plan.schedule import obstacle
from relay_lite.ir.analysis import nodes
from relay_lite.ir.builders import replaced
from relay_lite.ir.expr import Constant, Function, type_if_known
from relay_lite.ir.module import IRModule
from relay_lite.runtime import paging
from relay_lite.runtime.target import Targets
from relay_lite.transform.manager import PassContext
from relay_lite.transform.pipeline import default_device, pipeline
from relay_lite.transform.placement import outside_kernels


def source_of(
    mod: IRModule, targets: Targets, executor: str, entries: Iterable[str] = ("main",)
) -> ModuleSource:
    """Under the current `PassContext`."""
    context, kept = PassContext.current(), _paged(mod)
    passes = context.opt_level, context.required_pass, context.disabled_pass
    pyfuncs = dict(mod.pyfuncs)
    return ModuleSource(
        kept.clone, pyfuncs, executor, tuple(entries), targets, *passes, context.fallback_device
    )


def context_of(source: ModuleSource) -> PassContext:
    passes = source.opt_level, source.required_pass, source.disabled_pass
    return PassContext(*passes, fallback_device=source.fallback_device)


def _paged(mod: IRModule) -> IRModule:
    """With large constants moved to a file, or each weight would be in memory twice."""
    found = (node for function in mod.functions.values() for node in nodes(function))
    constants = dict.fromkeys(node for node in found if isinstance(node, Constant))
    held = [node for node in constants if not paging.is_mapped(node.data._array)]
    pairs = zip(held, paging.pageable(node.data._array for node in held), strict=True)
    moved = {old: Constant(new, old.span) for old, new in pairs if new is not old.data._array}
    functions = {var: replaced(f, moved) if moved else f for var, f in mod.functions.items()}
    return IRModule(functions, mod.type_definitions, mod.attrs)


def static_graph(mod: IRModule, targets: Targets) -> Function | None:
    """The fused `main` of a typed module, if the graph executor can run it."""
    if obstacle(mod["main"].params):
        return None
    try:
        main = pipeline(targets.default)(mod)["main"]
    except (TypeCheckError, InternalError):
        # Inlining can reveal shapes that do not fit. That is an error only if it runs.
        found = (type_if_known(node) for f in mod.functions.values() for node in nodes(f))
        if not any(t and t.has_dynamic_dims for t in found):
            raise
        return None
    return None if obstacle(outside_kernels(main)) else main


def library_of(main: Function, targets: Targets) -> GraphCompilation:
    """`main` is fused."""
    for target in targets.by_type.values():
        generator_for(target)
    return GraphCompilation(main, targets, default_device(targets.default))


def graph_image(source: ModuleSource) -> GraphImage:
    with context_of(source):
        main = pipeline(source.targets.default)(source.read())["main"]
        return library_of(main, source.targets).image()
