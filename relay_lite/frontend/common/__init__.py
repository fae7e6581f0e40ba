"""What the importers share: a graph builder that types and folds each node as it is built."""
