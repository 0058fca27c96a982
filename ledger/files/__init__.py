"""Opening a file, and writing one durably."""
