"""The top k of a catalogue for each user of a file."""
