"""From a typed module to bytecode."""
