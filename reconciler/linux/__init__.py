"""Small helpers over the operating system and its programs. They know nothing of targets or records."""
