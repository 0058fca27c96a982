"""Pages for people, rendered on the server. They show what the store reads, and decide nothing themselves."""
