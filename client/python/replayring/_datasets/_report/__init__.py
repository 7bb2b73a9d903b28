"""One HTML file that shows what a table holds."""
