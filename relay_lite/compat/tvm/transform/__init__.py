"""The passes and analyses that only imitate Relay's. The compiler runs none of them."""
