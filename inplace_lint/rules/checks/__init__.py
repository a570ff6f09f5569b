"""One rule to a file. A file here that defines `RULE` is found automatically."""
