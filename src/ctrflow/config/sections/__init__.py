"""The sections of params.yaml. Descriptions here become its comments and the settings page."""
