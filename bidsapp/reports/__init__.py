"""HTML pages, sections and figures, built only from the written derivatives."""
