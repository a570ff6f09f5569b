"""Parse source with libcst and lower it to a small IR."""
