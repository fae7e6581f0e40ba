"""Type inference, and the check of a caller's arguments against the types that it gives."""
