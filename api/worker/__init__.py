"""The parts of one server process: request bodies, the writer, reader threads and background tasks."""
