"""PostgreSQL and Spark, which reduce the rows where they are."""
