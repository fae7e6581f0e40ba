"""The lowerings of the image operators."""
