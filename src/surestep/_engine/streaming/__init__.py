"""What each stream mode says, and the queue that carries it to a reader."""
