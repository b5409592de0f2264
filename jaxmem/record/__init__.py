"""The on-disk format, and the messages between child and supervisor."""
