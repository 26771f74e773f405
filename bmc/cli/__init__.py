"""The commands: argument parsing, Hydra and error messages."""
