"""What the modules of the instruction families share, and users do not call."""
