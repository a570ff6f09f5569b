"""Interpret the IR over a model of torch, and record what happens on a tape."""
