"""The tape, its guards, and the queries that rules share.

A run leaves a list of events: ops, saves, writes and backwards. Each has a time, a site and a guard, which says on
which paths it happens. A question such as "does this write break that backward?" is then whether three events come in
order and their guards can hold together.

`events` and `guards` are the data. `graph` follows gradients and `conflicts` finds broken saves. `sizes`, `strides` and
`dtypes` are worked out only when a rule asks.
"""
