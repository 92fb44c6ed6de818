"""Pretrained sentence models: running one, and keeping its vectors so that each text is encoded once."""
