"""The schedules for a GPU, which use work-groups and shared memory."""
