"""`stampsync demo`."""
