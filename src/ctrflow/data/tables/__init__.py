"""Lake tables. Their folders also hold replaced and deleted rows, so their own libraries say which rows are live."""
