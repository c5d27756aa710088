"""The parts of `formats.read_file`, which turns a file as people have it into questions."""
