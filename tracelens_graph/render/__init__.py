"""From tables to files and the terminal."""
