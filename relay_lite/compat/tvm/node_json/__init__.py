"""The JSON in which Relay saved its objects: a table of nodes that refer to each other."""
