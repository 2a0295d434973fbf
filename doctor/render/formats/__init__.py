"""One renderer for each format: `write(report, presentation, stream)`."""
