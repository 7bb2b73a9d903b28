"""Patches and priorities for stored records, sent at once or in the background."""
