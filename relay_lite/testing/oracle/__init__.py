"""What a correct executor may give: the interpreter's result, within a tolerance for rounding."""
