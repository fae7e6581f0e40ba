"""The lowerings of the neural-network operators."""
