"""Putting things right. Each command makes a `Plan`, which can be shown before it is carried out."""
