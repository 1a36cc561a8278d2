"""From files and request bodies to checked values, with errors that say where and what."""
