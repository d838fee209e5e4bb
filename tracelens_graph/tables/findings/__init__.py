"""What to fix: one module for each kind of finding in the priorities table."""
