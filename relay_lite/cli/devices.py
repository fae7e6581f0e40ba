"""`relay-lite devices`: what can run programs here, and what stands in the way of the rest."""

import argparse

from relay_lite.errors import DeviceError
from relay_lite.runtime import devices
from relay_lite.runtime.threads import get_num_threads


def main(options: argparse.Namespace) -> int:
    """List the devices that can run programs."""
    from relay_lite.graph_exec.backends.cpu.processor import host

    abilities = f"{8 * host().machine.vector_bytes}-bit vectors, {get_num_threads()} thread(s)"
    print(f"{'cpu(0)':10} {host().name}, {abilities}; also cpu(1) and so on")
    for code in (devices.OPENCL, devices.CUDA):
        try:
            for number, description in enumerate(devices.descriptions(code)):
                print(f"{devices.Device(code, number)!s:10} {description}")
        except DeviceError as problem:
            print(f"{devices.TYPE_NAMES[code]:10} not usable: {problem}")
    return 0
