"""What each command does, as functions that give plain data."""
