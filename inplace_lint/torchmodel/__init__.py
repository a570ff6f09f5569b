"""The part of the interpreter that knows torch.

`host` answers what `interp` asks. A tensor is a handle on a storage and on a place in the graph, and has no values. An
op is looked up in the op table, whose row says what it saves, aliases and writes; `ops` applies the row and `record`
puts it on the tape. Modules, optimizers and modes are modelled here, and other libraries as Python in `models`. An
unknown is taken for whatever its use suggests (`duck_typing`). `summaries` saves running the same code again.
"""
