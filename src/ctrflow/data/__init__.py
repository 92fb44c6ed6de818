"""Raw files to typed rows: the one reader behind init, validate and score."""
