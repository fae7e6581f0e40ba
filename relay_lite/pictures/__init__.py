"""Programs as pictures: the page of `relay-lite show --html`, and drawings in notebooks."""
