"""What each definition may do, from syntax alone.

A suspect is a site at which a finding could be made: a write, a backward, a step, a cut, an op with a limited domain.
`scan` reads one function, lists its suspects, and clears those that the function itself shows to be harmless. `graph`
follows the names that it uses to other definitions. Neither runs any code.

Facts say "may". They choose what is worth running, and values decide the rest.
"""
