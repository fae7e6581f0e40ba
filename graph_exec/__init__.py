"""The compiler's lower half, and the executors that run what it makes.

Compiling gives an *image*: plain data, with the code and the packed weights. What runs an image
imports no pass and no kernel, so that a saved one starts quickly.
"""
