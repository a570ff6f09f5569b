"""Summaries: what a call was seen to do, applied in place of running it again.

A summary keeps little. When the program goes on to depend on something that it left out, `Depended` is raised and
the entry point runs again without it. So summaries save time, and never decide a finding.
"""
