"""Fits of data that are read a batch at a time: the host loops, and compiled code takes steps."""
