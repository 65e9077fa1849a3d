"""Compiled stepping and random numbers. Nothing here knows of files or hooks."""
