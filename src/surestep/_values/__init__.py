"""What the library does with any value of a user's: it inspects, copies and digests them."""
