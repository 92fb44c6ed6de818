"""What happens to a champion between two trainings: it is measured on new days, and its tables are refreshed."""
