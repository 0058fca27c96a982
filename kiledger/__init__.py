"""What users run on their own side. It takes nothing from a server on trust."""
