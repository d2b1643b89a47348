"""Reading files and values, and writing outputs safely."""
