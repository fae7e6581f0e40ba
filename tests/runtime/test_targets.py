"""A target's options are honoured, or refused."""

import re

import attrs
import numpy as np
import pytest
from numpy.testing import assert_allclose

import relay_lite as relay
from relay_lite import nn
from relay_lite.cli.stages import stage_text
from relay_lite.graph_exec.backends.cpu import processor
from relay_lite.graph_exec.backends.cpu.processor import baseline, host, processor_for
from relay_lite.runtime import Target
from tests.helpers import function_of, random

A, B = random(9, 40), random(33, 40)
PROGRAM = relay.IRModule.from_expr(function_of(lambda a, b: relay.exp(nn.dense(a, b)), A, B))
X86 = "llvm -mtriple=x86_64-linux-gnu"
OWN = f"llvm -mtriple={'x86_64' if host().is_x86 else 'aarch64'}-linux"


def instructions(target):
    listing = stage_text(PROGRAM, "asm", target)
    kinds = {"vex": r"\tv[a-z]+ps\b", "fma": r"\tvfn?madd", "ymm": "(mul|add).*%ymm", "zmm": "%zmm"}
    return " ".join(kind for kind, pattern in kinds.items() if re.search(pattern, listing))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("", ""),
        ("-mattr=+avx2,+fma", "vex fma ymm"),
        ("-mcpu=haswell -mattr=-avx,-avx2", ""),
        ("-mcpu=haswell -mattr=-sse4.1", ""),
        ("-mcpu=haswell -mattr=-fma -mattr=+aes", "vex ymm"),
        ("-mcpu=haswell -mattr=-avx,+avx2", "vex ymm"),
        ("-mcpu=haswell -vector-width=128", "vex fma"),
        ("-mcpu=x86-64-v4 -mattr=-avx512f", "vex fma ymm"),
    ],
)
def test_the_code_has_the_instructions_that_its_target_allows(options, expected):
    assert instructions(f"{X86} {options}") == expected


@pytest.mark.skipif(not host().is_x86, reason="AVX is x86-64's")
def test_this_processor_runs_without_an_extension():
    target = "llvm -mattr=-avx,-avx2"
    assert instructions(target) == ""
    assert_allclose(relay.compile(PROGRAM, target=target)(A, B), np.exp(A @ B.T), 1e-4)
    with pytest.raises(relay.RelayError, match="float16 needs"):
        relay.compile(relay.exp(relay.var("x", shape=(9,), dtype="float16")), target=target)


@pytest.mark.parametrize("library", ["gnu", "musl"])
def test_a_triple_of_this_architecture_means_its_least_processor(library):
    found = processor_for(Target(f"{OWN}-{library}"))
    assert found == baseline(found.triple) and found.triple.endswith(library)
    assert_allclose(relay.compile(PROGRAM, target=f"{OWN}-{library}")(A, B), np.exp(A @ B.T), 1e-4)
    assert processor_for(Target(f"{OWN}-{library} -mcpu=native")).features == host().features


def test_a_mac_compiles_for_the_system_that_is_named(monkeypatch):
    mac = attrs.evolve(baseline("arm64-apple-darwin24.1.0"), name="apple-m2")
    monkeypatch.setattr(processor, "host", lambda: mac)
    linux = processor_for(Target("llvm -mtriple=aarch64-linux-gnu -mattr=+neon,+v8.2a,+dotprod"))
    assert linux.triple == "aarch64-unknown-linux-gnu" and not linux.is_here
    assert processor_for(Target("llvm -mtriple=aarch64-apple-macosx")) == baseline(mac.triple)
    assert processor_for(Target("llvm")) == mac
    with pytest.raises(relay.RelayError, match="cannot compile for -mtriple=aarch64-pc-windows"):
        processor_for(Target("llvm -mtriple=aarch64-pc-windows-msvc"))


def test_an_extension_that_this_machine_lacks_needs_a_triple(monkeypatch):
    monkeypatch.setattr(processor, "host", lambda: baseline("x86_64-unknown-linux-gnu"))
    with pytest.raises(relay.RelayError, match=r"-mattr needs avx, which .* add -mtriple="):
        processor_for(Target("llvm -mattr=+avx2"))


@pytest.mark.compat
def test_a_host_of_another_architecture_is_refused():
    negated = -relay.var("x", shape=(2,))
    other = "aarch64" if host().is_x86 else "x86_64"
    with pytest.raises(relay.errors.ArgumentError, match="give the target that -mtriple too"):
        relay.build(negated, "llvm", target_host=f"llvm -mtriple={other}-linux-gnu")
    lib = relay.build(negated, "llvm", target_host=f"llvm -mtriple={host().triple}")
    (module := relay.GraphModule(lib["default"](relay.cpu()))).run(x=[1, 2])
    assert_allclose(module.get_output(0), [-1, -2])


def test_a_group_has_no_more_workers_than_a_block_may():
    listing = stage_text(PROGRAM, "asm", "opencl -max_threads_per_block=24")
    assert listing == stage_text(PROGRAM, "asm", "opencl -max_num_threads=16")
    assert listing != stage_text(PROGRAM, "asm", "opencl")


@pytest.mark.parametrize(
    ("target", "message"),
    [
        (f"{X86} -mattr=-avx3", "no known x86-64 extension; did you mean avx"),
        (f"{X86} -mattr=-sse2", "cannot honour -mattr=-sse2"),
        ("llvm -mtriple=aarch64-linux-gnu -mattr=-neon", "cannot honour -mattr=-neon"),
        ("llvm -mtriple=aarch64-linux-gnu -mattr=+strict-align", "no known AArch64 extension"),
        ("llvm -mtriple=aarch64-linux-android", "cannot compile for"),
        ("llvm -mfloat-abi=soft", "cannot honour -mfloat-abi=soft"),
        ("llvm -mabi=ilp32", "cannot honour -mabi=ilp32"),
        ("llvm -cl-opt=-unroll-threshold=0", "cannot honour -cl-opt"),
        ("llvm -vector-width=64", "cannot honour -vector-width=64"),
        ("cuda -max_shared_memory_per_block=64", "cannot honour -max_shared_memory_per_block=64"),
    ],
)
def test_an_option_that_cannot_be_honoured_is_refused(target, message):
    with pytest.raises(relay.RelayError, match=message):
        relay.compile(PROGRAM, target=target)


ARM = "llvm -mtriple=aarch64-linux-gnu"


@pytest.mark.parametrize(
    ("target", "vector_bytes", "registers", "present", "absent"),
    [
        (X86, 16, 16, "sse2", "avx fma"),
        (f"{X86} -mcpu=haswell", 32, 16, "avx2 fma f16c", "avx512f avxvnni"),
        (f"{X86} -mcpu=alderlake", 32, 16, "avx2 avxvnni", "avx512vnni"),
        (f"{X86} -mcpu=x86-64-v4", 64, 32, "avx2 avx512f", "avx512vnni"),
        (f"{X86} -mcpu=cascadelake -vector-width=256", 32, 32, "avx512vnni", "avx512bf16"),
        (f"{X86} -mcpu=znver4", 64, 32, "avx512vnni avx512bf16", "avxvnni"),
        (f"{X86} -mcpu=znver4 -mattr=-avx512f", 32, 16, "avx2", "avx512vnni avx512bf16"),
        (f"{X86} -mattr=+avxvnni", 32, 16, "avx2 avxvnni", "fma"),
        (ARM, 16, 32, "neon", "dotprod"),
        (f"{ARM} -mattr=+v8.4a", 16, 32, "neon dotprod", "i8mm"),
        (f"{ARM} -mcpu=neoverse-v1 -mattr=-i8mm", 16, 32, "dotprod bf16", "i8mm"),
        ("cuda", 0, 64, "fp16", "dp4a"),
        ("cuda -arch=sm_100", 0, 64, "dp4a bf16", "neon"),
    ],
)
def test_a_target_knows_its_machine(target, vector_bytes, registers, present, absent):
    machine = Target(target).machine
    assert (machine.vector_bytes, machine.registers) == (vector_bytes, registers)
    assert set(machine.features) & {*present.split(), *absent.split()} == set(present.split())


def test_a_gpu_knows_its_shared_memory():
    targets = "llvm", "opencl", "cuda", "cuda -max_shared_memory_per_block=4096"
    assert [Target(each).machine.shared_bytes for each in targets] == [0, 2**15, 48 * 2**10, 4096]


def test_code_for_this_machine_has_only_the_extras_that_are_here(monkeypatch):
    skylake = processor_for(Target(f"{X86} -mcpu=skylake-avx512"))
    monkeypatch.setattr(processor, "host", lambda: skylake)
    assert Target("llvm -mcpu=cascadelake").machine == Target("llvm").machine
    assert not processor_for(Target(f"{X86} -mcpu=cascadelake")).is_here


@pytest.mark.parametrize("target", [f"{X86} -mcpu=sapphirerapids", f"{ARM} -mcpu=neoverse-v2"])
def test_llvm_takes_the_extras_of_a_processor(target, capfd):
    assert re.search("vfmadd|fmla", stage_text(PROGRAM, "asm", target))
    assert not capfd.readouterr().err
