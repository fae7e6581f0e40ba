"""What runs a compiled program, and what saves it.

Nothing here imports a pass, a kernel or the compiler, so that a saved program starts quickly.
"""
