"""Everything around the analysis that a team relies on: settings, suppression, baselines, and one whole run."""
