"""The waterfall that gives each GPU event its op and shapes."""
