"""Value ranges for the IPL4 rules, worked out on demand from the tape. `docs/non-finite.md` has the method."""
