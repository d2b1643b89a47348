"""Results as web pages and matplotlib figures. The words and tables are the terminal's."""
