"""The DVC stages. Each reads settings and files, calls the library and writes files."""
