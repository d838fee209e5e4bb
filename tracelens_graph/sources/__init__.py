"""From a kernel's name to the line that defines it."""
