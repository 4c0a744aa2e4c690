"""The one engine behind `once` and `watch`.

A pass (`passes`) goes: `scan`, then `plan` (select, date, stat, validate, name), then `transfer` (claim, copy,
verify, publish, record, unlink) on the `crew`'s workers. The `roster`, `steps` and `notices` follow.
"""
