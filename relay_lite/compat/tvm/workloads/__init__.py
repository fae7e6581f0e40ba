"""The networks of `relay.testing`, with random weights, and the helpers that build them."""
