"""Undoes the ways in which people save a log: archives, documents, quoting and typography."""
