"""What every saver, store and cache offers. The public modules re-export these names."""
