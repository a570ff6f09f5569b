"""What the IPL6 rules share: gradients that never arrive, are thrown away, or are never stepped on.

`timelines` lists what happens to each weight's gradient, in order, and `terms` uses that to tell which parts of a loss
train anything. For a part that does not, `cuts` follows its values back to where they left the graph.
"""
