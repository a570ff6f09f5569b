"""Turn a hazard into help and edits, check the edits by analysing again, and write them.

`remedies` runs while the tape is still there, and answers with one `Remedy`: the help, and the changes that follow it,
as ordinals of IR nodes. Positions come later, and only for the findings that are shown: `edits` turns each change
into a replacement of a range of text, so nothing else in a file is regenerated. `proof` drops an edit whose finding
remains or that adds another, and `files` writes the rest.

A fix is safe by construction: the op that saves a tensor gets a private copy, and the write, every alias, the dtype
and the strides stay as they were. That holds for any caller, on any branch. Only a call of a layer leaves a doubt,
since other code can hook or replace it, and `outsiders` looks for such code. Every other edit guesses at intent, and
is offered only where the tape leaves one intention.
"""
