"""The VM, which compiles the whole language: to bytecode, and from that to native code."""
