"""Compiled mode: the bytecode as LLVM, and the heap that it runs on."""
