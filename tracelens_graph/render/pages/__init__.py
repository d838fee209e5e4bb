"""What the HTML pages are made of. Their markup, styles and scripts are in ../templates."""
