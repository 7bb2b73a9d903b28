"""Tables to and from files. `Table.export_memmap` and `Table.import_memmap` lead here."""
