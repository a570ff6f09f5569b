"""Query tapes for hazards and word them as findings."""
