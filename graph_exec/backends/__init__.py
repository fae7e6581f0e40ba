"""One folder for each kind of device: its emitter, its allocator and its launcher."""
