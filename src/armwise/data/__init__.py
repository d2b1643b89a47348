"""Tables in, moments out: reading sources and building the queries that reduce them."""
