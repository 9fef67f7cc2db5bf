"""Finding the files and their labels in a folder, an archive or a table. None is decoded here."""
