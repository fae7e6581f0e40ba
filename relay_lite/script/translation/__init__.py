"""From Python source to the IR.

It runs a function's syntax tree much as Python would. What depends only on Python objects is done
at once, and what depends on the program's inputs becomes IR, with its type known as it is built.
"""
