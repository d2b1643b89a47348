"""First use: an experiment file from a table, the demo, and the schema for editors."""
