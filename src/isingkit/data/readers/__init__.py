"""One reader per file format. Each returns a `FileTable` of uninterpreted cells."""
