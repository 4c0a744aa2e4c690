"""The one engine behind `once` and `watch`. Begin at `run`, which has the order of a run."""
