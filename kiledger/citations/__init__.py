"""A cited folder, offline: `texts` words its table and its bibliography, and `checking` verifies it."""
