"""Cases drawn at random, to find the cliffs that lie between the hand-picked ones."""
