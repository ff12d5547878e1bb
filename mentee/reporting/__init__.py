"""`mentee report`: several runs on one page."""
