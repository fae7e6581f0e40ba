"""What a saved executable holds: a program for any machine, and an image for those like this."""

import functools
import io
from collections.abc import Callable, Mapping
from typing import Any, BinaryIO, Protocol

import attrs

from relay_lite import _hooks
from relay_lite._walk import collector_paused
from relay_lite.graph_exec.backends.cpu import jit
from relay_lite.graph_exec.backends.cpu.processor import Processor
from relay_lite.graph_exec.backends.release import release_digest
from relay_lite.graph_exec.executable.container import ContainerReader, ContainerWriter
from relay_lite.graph_exec.executable.source import ModuleSource
from relay_lite.graph_exec.plain_data import decoded, encoded
from relay_lite.ir.module import IRModule
from relay_lite.runtime.devices import Device
from relay_lite.runtime.dtypes import Array
from relay_lite.runtime.paging import pageable
from relay_lite.runtime.target import Target, Targets


class Image(Protocol):
    @property
    def processor(self) -> Processor | None: ...

    def support(self, triple: str) -> dict[str, bytes]: ...


@attrs.frozen
class Contents:
    source: ModuleSource
    image: Image | None
    """None if it is for another processor, or from another release."""
    library: Mapping[str, Any] | None = None
    """What `relay.build` adds."""
    features: frozenset[str] = frozenset()
    """The processor's extensions that the code in a file was compiled with."""


def as_bytes(contents: Contents) -> bytes:
    write(file := io.BytesIO(), contents)
    return file.getvalue()


@collector_paused()
def write(file: BinaryIO, contents: Contents) -> None:
    writer, source, image = ContainerWriter(file), contents.source, contents.image
    assert image is not None
    processor = image.processor
    native = {
        "release": release_digest(),
        "triple": processor and processor.triple,
        "features": sorted(processor.features if processor else ()),
        "image": encoded(
            (image, image.support(processor.triple) if processor else {}), writer.section
        ),
    }
    program = _hooks.write_json(source.read(), lambda tensor: writer.tensor(tensor._array))
    manifest = {
        "program": writer.section(program.encode()),
        "executor": source.executor,
        "entries": source.entries,
        "targets": list(map(str, source.targets.by_type.values())),
        "default_device": _numbers(source.targets.default),
        "opt_level": source.opt_level,
        "required_pass": source.required_pass,
        "disabled_pass": source.disabled_pass,
        "fallback_device": source.fallback_device and _numbers(source.fallback_device),
        "library": contents.library,
        "native": native,
    }
    writer.finish(manifest)


def _numbers(device: Device) -> list[int]:
    return [device.device_type, device.device_id]


@collector_paused()
def read(reader: ContainerReader, pyfuncs: Mapping[str, Callable[..., Any]]) -> Contents:
    native, image, support = reader.manifest["native"], None, {}
    with reader.checking():
        is_this_release = native["release"] and native["release"] == release_digest()
        if is_this_release and _is_here(native["triple"], native["features"]):
            section = functools.cache(reader.section)  # What was written once is copied once.
            image, support = decoded(native["image"], lambda place: section(tuple(place)))
    for name, code in support.items():
        jit.SUPPORT.setdefault((name, native["triple"]), code)
    library, features = reader.manifest["library"], frozenset(native["features"])
    return Contents(_source(reader, pyfuncs), image, library, features)


def read_source(reader: ContainerReader) -> ModuleSource:
    """The program alone. None of the file's native code is taken into the process."""
    with reader.checking():
        return _source(reader, {})


def _program(reader: ContainerReader) -> IRModule:
    def tensor(record: Mapping[str, Any]) -> Array:
        elements: Array = stored[tuple(record["bytes"])].view(record["dtype"])
        return elements.reshape(record["shape"])

    with reader.checking():
        nodes = _hooks.JsonReader(reader.section(reader.manifest["program"]).tobytes(), tensor)
        places = sorted({tuple(record["bytes"]) for record in nodes.tensor_records})
        stored = dict(zip(places, pageable(map(reader.section, places)), strict=True))
    mod: IRModule = nodes.read(nodes.root)
    return mod


def _source(reader: ContainerReader, pyfuncs: Mapping[str, Callable[..., Any]]) -> ModuleSource:
    manifest = reader.manifest
    targets = {target._device_type: target for target in map(Target, manifest["targets"])}
    return ModuleSource(
        functools.partial(_program, reader),
        dict(pyfuncs),
        manifest["executor"],
        tuple(manifest["entries"]),
        Targets(targets, Device(*manifest["default_device"])),
        manifest["opt_level"],
        tuple(manifest["required_pass"]),
        tuple(manifest["disabled_pass"]),
        manifest["fallback_device"] and Device(*manifest["fallback_device"]),
    )


def _is_here(triple: str | None, features: list[str]) -> bool:
    return triple is None or Processor(triple, "", frozenset(features)).is_here
