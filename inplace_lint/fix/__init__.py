"""Turn remedies into edits, prove them by analysing again, and write them."""
