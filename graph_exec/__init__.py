"""The compiler's lower half, and the executable that runs what it makes.

Compiling gives a `CompiledModule`: plain data, with the code and the packed weights. An
`Executable` runs one, and imports no pass and no kernel, so that a saved one starts quickly.
"""
