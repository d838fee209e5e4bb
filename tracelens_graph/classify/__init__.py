"""From a kernel's name to its category."""
