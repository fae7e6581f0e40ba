"""Regions as native functions: check the sizes, allocate, and run the plan's phases."""

import bisect
import functools
import itertools
import operator
from collections.abc import Sequence

from relay_lite.errors import OutOfRangeError, RelayError
from relay_lite.graph_exec.backends.cpu.program import Source
from relay_lite.graph_exec.loops.program import Machine
from relay_lite.graph_exec.loops.sizes import size_value
from relay_lite.graph_exec.loops.values import Value, literal, select
from relay_lite.graph_exec.plan.placement import Kernels, Plan, plan_schedule
from relay_lite.graph_exec.plan.schedule import schedule_steps
from relay_lite.graph_exec.vm.native.layout import State
from relay_lite.graph_exec.vm.native.writer import FunctionWriter
from relay_lite.graph_exec.vm.region import Guards, Region
from relay_lite.ir.dims import MAX_ELEMENTS, Size
from relay_lite.ir.expr import tensor_type
from relay_lite.runtime.devices import Device

_FUEL_FOR_A_RUN = 32


class RegionCode:
    """Defines `i64 @regionN(vm, site)` for each. Its operands are among the state's words, and its
    results go after them. It gives a status: `site` if a guard or a kernel fails.
    """

    def __init__(
        self, regions: Sequence[Region], source: Source, machine: Machine, device: Device
    ) -> None:
        self.names = {region: f"@region{number}" for number, region in enumerate(regions)}
        self.plans: dict[Region, Plan] = {}
        kernels: Kernels = {}
        for region, name in self.names.items():
            writer = FunctionWriter(source.declarations)
            writer.start_block("start")
            writer.symbols = {
                s: writer.get(writer.word_at(n)) for n, s in enumerate(region.symbols)
            }
            writer.put(writer.word_at(_status_word(region)), 0)
            is_wrong = literal(True, "bool") if region.always_fails else _is_broken(region.guards)
            writer.leave_if(writer.name(is_wrong), "%site")
            allocas = []
            if region.fused is not None:
                schedule = schedule_steps(region.fused, device, region.symbols)
                plan = plan_schedule(schedule, device, machine, kernels)
                phases = source.add(f"{name[1:]}.phases", plan)
                _emit_run(writer, region, plan, len(self.plans), f"ptr {name}.phases, i64 {phases}")
                allocas.append(f"%status = alloca [{1 + plan.slots} x ptr]")
                self.plans[region] = plan
            writer.do("ret i64 0")
            heading = f"define internal i64 {name}(ptr %vm, i64 %site) noinline"
            source.definitions.append(writer.definition(heading, [*allocas, "br label %start"]))

    def error(self, region: Region, words: Sequence[int]) -> RelayError:
        sizes = dict(zip(region.symbols, words, strict=False))
        if not (status := words[_status_word(region)]):
            return region.guards.error(sizes)
        launches, (phase, failure) = self.plans[region].launches, divmod(status, 2**32)
        ends = list(itertools.accumulate(len(launch.kernel.phases) for launch in launches))
        return OutOfRangeError(launches[bisect.bisect(ends, phase)].failures[failure - 1](sizes))


def _status_word(region: Region) -> int:
    return len(region.symbols) + len(region.inputs) + len(region.outputs)


def _is_broken(guards: Guards) -> Value:
    faults = [
        functools.reduce(operator.and_, (size_value(gap).ne(0) for gap in condition))
        for condition in guards.conditions
    ]
    for shape in guards.shapes:  # In floats, which cannot wrap round to something small.
        sizes = (select(n.eq(0), 1, n).converted("float64") for n in map(size_value, shape))
        faults.append(functools.reduce(operator.mul, sizes) > MAX_ELEMENTS)
    return functools.reduce(operator.or_, faults, literal(False, "bool"))


def _emit_run(writer: FunctionWriter, region: Region, plan: Plan, number: int, phases: str) -> None:
    def size(value: Size) -> str:
        return writer.name(size_value(value))

    temporaries = []

    def temporary(nbytes: Size) -> str:
        word, elements = writer.new_tensor("uint8", [size(nbytes)], size(nbytes))
        temporaries.append(word)
        return elements

    table = [temporary(plan.arena.nbytes) if plan.arena.nbytes else "null", writer.constant(number)]
    for position, var in enumerate(region.inputs, len(region.symbols)):
        at = writer.word_at(position)
        table.append(
            writer.field(writer.get(at, "ptr"), 0, "ptr") if tensor_type(var).shape else at
        )
    for position, t in enumerate(region.outputs, len(region.symbols) + len(region.inputs)):
        table.append(writer.word_at(position))
        if t.shape:
            word, table[-1] = writer.new_tensor(
                t.dtype, [*map(size, t.exact_shape)], size(t.exact_bytes)
            )
            writer.put(writer.word_at(position), word)
    table += [writer.word_at(0)] * bool(region.symbols) + list(map(temporary, plan.bins))
    for slot, pointer in enumerate(table, 1):
        writer.put(writer.offset("%status", slot), pointer, "ptr")

    pool = (writer.get(writer.state(which), "ptr") for which in (State.PARALLEL_FOR, State.POOL))
    args = "".join(f", ptr {pointer}" for pointer in (*pool, writer.offset("%status", 1)))
    status = writer.let(f"call i64 @run_phases({phases}{args})")
    writer.put(writer.word_at(_status_word(region)), status)
    writer.leave_if(writer.let(f"icmp ne i64 {status}, 0"), "%site")
    for word in temporaries:
        writer.release(word)
    work = sum(phase.work for launch in plan.launches for phase in launch.kernel.phases)
    writer.add_to(State.FUEL, size(-_FUEL_FOR_A_RUN - work))
