"""What the loop shows to the outside. Each part has a thread of its own, and the loop waits for none."""
