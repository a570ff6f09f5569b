"""The tape, its guards, and the queries that rules share."""
