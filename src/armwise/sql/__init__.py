"""Tables inside a SQL engine, and a module for each engine."""
