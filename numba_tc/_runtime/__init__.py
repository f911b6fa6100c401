"""The host side of a launch: foreign arrays, streams, memory, the launcher and the disk cache."""
