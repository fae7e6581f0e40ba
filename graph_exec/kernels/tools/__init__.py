"""What lowerings and schedules are written with. Nothing here depends on the kind of machine."""
