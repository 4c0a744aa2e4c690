"""What follows the move: rosters, steps and notices."""
