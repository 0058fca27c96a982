"""What one server process runs behind its routes: bodies coming in, the writer, and reader threads."""
