"""Run the stages through DVC and Prefect, once or on a schedule."""
