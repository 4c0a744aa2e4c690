"""Empty a landing folder into a dated archive, and say which expected files did not come."""
