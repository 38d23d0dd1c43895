"""File input and output: formats, file names, input datasets, atlases and model directories."""
