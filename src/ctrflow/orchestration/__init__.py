"""Whatever runs several stages: Prefect flows, schedules and experiments."""
