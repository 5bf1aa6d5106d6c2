"""All of nginx's configuration text, as pure functions."""
