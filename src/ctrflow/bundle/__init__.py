"""The folder that ships: model, encoder and manifest."""
