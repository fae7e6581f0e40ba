"""Random programs that are well typed by construction. Nothing is drawn and then thrown away."""
