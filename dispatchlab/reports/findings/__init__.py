"""The findings of each kind of result as sentences and tables, for both pages and the terminal."""
