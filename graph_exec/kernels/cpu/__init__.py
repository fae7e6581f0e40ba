"""The schedules for a CPU, which use vectors, register tiles and the caches."""
