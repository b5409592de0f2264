"""The commands. They alone write the record."""
