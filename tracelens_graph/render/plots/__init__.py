"""The page's plots, as the plain dicts that plotly.js draws."""
