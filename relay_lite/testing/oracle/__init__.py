"""What a correct executor may give: the interpreter's result, and the room that rounding leaves."""
