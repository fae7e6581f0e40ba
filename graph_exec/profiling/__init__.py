"""Where a run's time goes, and how near each kernel comes to what the machine can do."""
