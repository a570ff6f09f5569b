"""What each torch op saves, aliases and writes."""
