"""What every stage shares: errors, diagnostics, progress and files."""
