"""All of nginx's configuration text, as pure functions.

main           nginx.conf of an embedded gateway
fragments      the `server` of a listener, and the selectors that it resolves
guard          challenge.conf, which keeps strangers from the challenge
configuration  all three together, and how they are compared with what is on disk
"""
